from rowq.model.figures import Erasure as Erasure, TenantStats as TenantStats
from rowq.model.filters import (
    TENANT_AWAITS_RESUME as TENANT_AWAITS_RESUME,
    TENANT_IS_PAUSED as TENANT_IS_PAUSED,
    tenant_filter as tenant_filter,
)
from rowq.model.settings import (
    UNTIL_RESUMED as UNTIL_RESUMED,
    LimitChanges as LimitChanges,
    LimitSettings as LimitSettings,
    Overrides as Overrides,
    check_overrides as check_overrides,
)

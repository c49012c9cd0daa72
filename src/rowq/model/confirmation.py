from rowq.model.figures import (
    KEPT_SECONDS as KEPT_SECONDS,
    SILENT_SECONDS as SILENT_SECONDS,
    VALID_SECONDS as VALID_SECONDS,
    Aftermath as Aftermath,
    Answer as Answer,
    Confirmation as Confirmation,
    EditRequest as EditRequest,
    Tally as Tally,
)

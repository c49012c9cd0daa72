from rowq.model.workflows import (
    Child as Child,
    Signal as Signal,
    Step as Step,
    Timeline as Timeline,
)

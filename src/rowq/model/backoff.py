from rowq.model.outcome import Backoff as Backoff, exponential as exponential

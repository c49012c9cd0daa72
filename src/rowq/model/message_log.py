from rowq.model.error_text import RECORD_FIELDS as RECORD_FIELDS, Death as Death, Subject as Subject

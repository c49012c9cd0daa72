from rowq.client.sending import timeline_of as timeline_of

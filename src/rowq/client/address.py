from rowq.client.calls import Address as Address

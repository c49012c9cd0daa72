"""The database's side of the Spark pipeline. It needs no Spark, so neither does listing streams."""

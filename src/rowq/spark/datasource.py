"""What `format("rowq")` stands for."""

from pyspark.sql import SparkSession
from pyspark.sql.datasource import DataSource, DataSourceStreamReader
from pyspark.sql.types import StructType

from rowq.model.errors import InvalidInput
from rowq.spark import columns, readers, writers
from rowq.spark.options import Options
from rowq.spark.scanning import history_scan
from rowq.spark.versions import check_streaming


def register(spark: SparkSession) -> None:
    """Make `format("rowq")` known to a session."""
    spark.dataSource.register(RowqDataSource)


class RowqDataSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "rowq"

    def schema(self) -> str:
        return columns.ddl(Options(self.options))

    def reader(self, schema: StructType) -> readers.TableReader:
        options = Options(self.options)
        return readers.TableReader(options, schema, readers.batch_scan(options))

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        check_streaming()
        options = Options(self.options)
        reader = readers.ExportReader if options.reads_history else readers.QueueReader
        return reader(options, schema)

    def writer(self, schema: StructType, overwrite: bool) -> writers.JobWriter:
        if overwrite:
            raise InvalidInput('A queue cannot be overwritten. Use mode("append").')
        return writers.JobWriter(Options(self.options), schema)

    def streamWriter(self, schema: StructType, overwrite: bool) -> writers.StreamWriter:
        if overwrite:
            raise InvalidInput('A queue cannot be overwritten. Use outputMode("append").')
        return writers.StreamWriter(Options(self.options), schema)


class BackfillSource(RowqDataSource):
    """What `run --from-history` reads: as a stream, or for a replay all at once."""

    @classmethod
    def name(cls) -> str:
        return "rowq_backfill"

    def reader(self, schema: StructType) -> readers.TableReader:
        options = Options(self.options)
        return readers.TableReader(options, schema, history_scan(options))

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        return readers.BackfillReader(Options(self.options), schema)

from rowq.client.task import VersionSkew as VersionSkew

"""A storage for each scheme that a location may have."""

from manyviews_score.io.storage.base import Storage
from manyviews_score.io.storage.disk import Disk
from manyviews_score.io.storage.hub import Hub
from manyviews_score.io.storage.s3 import S3

STORAGES: dict[str, Storage] = {"": Disk(), "s3": S3(), "hf": Hub()}

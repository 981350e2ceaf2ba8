"""The Hugging Face Hub, whose files have no times."""

from pyarrow import fs

from manyviews_score.io.storage.base import Storage


class Hub(Storage):
    def filesystem(self, path: str) -> fs.FileSystem:
        from huggingface_hub import HfFileSystem

        return fs.PyFileSystem(fs.FSSpecHandler(HfFileSystem()))

    def version(self, path: str) -> str:
        return self.filesystem(path).handler.fs.info(path)["blob_id"]

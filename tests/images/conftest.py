import fnmatch
import shutil

import pytest

import jaxbound as jb
from tests.images.tiny_encoder import save_encoder


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    save_encoder(path := tmp_path_factory.mktemp("encoder"))
    return path


@pytest.fixture(scope="session")
def encode(encoder_folder):
    return jb.image_features(encoder_folder, batch_size=4, cache=False)


class FakeHub:
    """The calls of the hub's client, serving one folder under any name and revision."""

    def __init__(self, served, cache):
        self.served, self.cache, self.online, self.revisions = served, cache, True, set()

    def list_repo_files(self, name, revision):
        if not self.online:
            raise ConnectionError
        self.revisions.add(revision)
        return [path.relative_to(self.served).as_posix() for path in self.served.rglob("*.*")]

    def snapshot_download(self, name, revision, allow_patterns):
        for file in self.list_repo_files(name, revision):
            if any(fnmatch.fnmatch(file, pattern) for pattern in allow_patterns):
                (self.cache / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.served / file, self.cache / file)
        return self.cache

    def try_to_load_from_cache(self, name, file, revision):
        return str(self.cache / file) if (self.cache / file).exists() else None


@pytest.fixture
def serve(tmp_path, monkeypatch):
    def start(folder):
        client, hub = pytest.importorskip("huggingface_hub"), FakeHub(folder, tmp_path / "cache")
        for call in ("list_repo_files", "snapshot_download", "try_to_load_from_cache"):
            monkeypatch.setattr(client, call, getattr(hub, call))
        return hub

    return start

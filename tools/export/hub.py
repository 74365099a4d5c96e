"""Uploading an export to the Hugging Face Hub."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.common.hashing import file_sha256
from trackpolicy.common.terminal import some
from trackpolicy.tools.output import CONTENTS, foreign_files


class HubRepository:
    """A data set repository. Construction checks all it can, so that no long export is in vain."""

    def __init__(self, name: str, *, public: bool, overwrite: bool) -> None:
        hub = import_extra("huggingface_hub", "hub")
        from huggingface_hub.utils import HFValidationError, validate_repo_id

        try:
            validate_repo_id(name)
        except HFValidationError as error:
            raise InputError(f"--push {name} is not of the form OWNER/NAME. {error}") from error
        self._api, self._public, self._overwrite = hub.HfApi(), public, overwrite
        with _explained(f"Cannot push to {name}"):
            user = self._api.whoami()["name"]
            self.name = name if "/" in name else f"{user}/{name}"
            self._check_existing()

    def upload(self, folder: Path, tag: str | None = None) -> str:
        """Make the repository's files those of `folder`, and return its address."""
        api, name = self._api, self.name
        with _explained(f"The export is complete in {folder}, but pushing it to {name} failed"):
            self._check_existing()  # again, since an export can take hours
            url = api.create_repo(
                name, repo_type="dataset", private=not self._public, exist_ok=True
            )
            api.upload_folder(
                repo_id=name,
                repo_type="dataset",
                folder_path=folder,
                commit_message="Upload with trackpolicy",
                delete_patterns="*",  # shards left from an earlier push would be read with these
            )
            if tag:
                refs = api.list_repo_refs(name, repo_type="dataset")
                if any(existing.name == tag for existing in refs.tags):
                    api.delete_tag(name, repo_type="dataset", tag=tag)
                api.create_tag(name, repo_type="dataset", tag=tag)
        return str(url)

    def _check_existing(self) -> None:
        from huggingface_hub.errors import RepositoryNotFoundError

        try:
            info = self._api.dataset_info(self.name, files_metadata=True)
        except RepositoryNotFoundError:
            return
        if not info.private and not self._public:
            raise InputError(
                f"{self.name} exists and is public. Add --public to publish the data there, "
                "or push to a new name."
            )
        if info.private and self._public:
            raise InputError(
                f"{self.name} exists and is private. Drop --public, or make it public in its "
                "settings first."
            )
        files = {file.rfilename: file for file in info.siblings or []}
        files.pop(".gitattributes", None)  # the Hub's own, which no upload deletes
        if theirs := self._foreign(files, info.sha):
            raise InputError(
                f"{self.name} already holds files that trackpolicy has no record of pushing, or "
                f"that were changed since: {some(theirs, 3)}. Not even --overwrite deletes them. "
                "Push to a new name, or remove them on the Hub."
            )
        if files and not self._overwrite:
            raise InputError(
                f"{self.name} already holds files. Push to a new name, or add --overwrite to "
                "replace them."
            )

    def _foreign(self, files: dict[str, Any], revision: str) -> list[str]:
        with tempfile.TemporaryDirectory() as cache:

            def fetch(name: str) -> Path:
                where = {"repo_type": "dataset", "revision": revision, "cache_dir": cache}
                return Path(self._api.hf_hub_download(self.name, name, **where))

            def digest(name: str) -> str:
                """The Hub states that of a binary file. The others are a few short texts."""
                return files[name].lfs.sha256 if files[name].lfs else file_sha256(fetch(name))

            return foreign_files(files, fetch(CONTENTS) if CONTENTS in files else None, digest)


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the kinds depend on which HTTP library huggingface_hub uses
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"{failure}: {cause}. Check the connection, and that `hf auth login` has a token "
            "that may write."
        ) from error

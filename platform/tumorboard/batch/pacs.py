"""Searching, fetching from and storing in a PACS, by DICOMweb."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import urlsplit

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset

from tumorboard.errors import LimitError, StorageError, TumorboardError
from tumorboard.scans.failures import silence

silence("dicomweb_client", "pydicom", "urllib3")

Result = TypeVar("Result")
VARIABLE = "TUMORBOARD_PACS_"
MAX_SERIES_BYTES = 2 * 2**30
_MOST_SERIES = 1000
_TIMEOUT_SECONDS = (10, 120)
_WORTH_RETRYING = {408, 429, 500, 502, 503, 504}
_STUDY, _SERIES = "0020000D", "0020000E"


class PacsError(StorageError):
    """A PACS that is down, refuses, or does not answer as DICOMweb should."""


class ListedSeries(NamedTuple):
    uid: str
    modality: str
    number: str
    description: str
    instances: int
    """0 if the PACS does not say."""


class _WildcardSession(requests.Session):
    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        """Some servers decode no escapes, and these two signs need none in a query."""
        address, mark, query = request.url.partition("?")
        request.url = address + mark + query.replace("%2A", "*").replace("%3F", "?")
        return super().prepare_request(request)


@dataclass(frozen=True)
class Pacs:
    url: str
    user: str = ""
    password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    waits: tuple[float, ...] = (1, 2, 4)
    """Seconds before each further attempt."""
    page_size: int = 100

    @classmethod
    def from_environment(cls) -> Self:
        url, user, password, token = (
            os.environ.get(VARIABLE + name, "") for name in ("URL", "USER", "PASSWORD", "TOKEN")
        )
        try:
            parts = urlsplit(url := url.strip().rstrip("/"))
            is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_address = False
        if not is_address or "@" in parts.netloc or parts.query:
            raise TumorboardError(
                f"Set {VARIABLE}URL to the PACS's DICOMweb address, such as "
                f"https://pacs.example.org/dicom-web. Credentials go in {VARIABLE}USER and "
                f"{VARIABLE}PASSWORD, or in {VARIABLE}TOKEN."
            )
        return cls(url, user, password, token.strip())

    def check(self) -> None:
        """Raises if the PACS as a whole is the trouble."""
        self._attempt("search", lambda client: client.search_for_studies(limit=1))

    def studies(self, query: Mapping[str, str], most: int) -> list[str]:
        def search(client: DICOMwebClient, **page: Any) -> list[dict]:
            return client.search_for_studies(search_filters=dict(query), **page)

        found = self._all_pages(search, _STUDY, most)
        if len(found) > most:
            raise LimitError(
                f"More than {most:,} studies match. Narrow the query, or raise --most."
            )
        return list(found)

    def series(self, study: str) -> list[ListedSeries]:
        def search(client: DICOMwebClient, **page: Any) -> list[dict]:
            fields = ["SeriesDescription", "NumberOfSeriesRelatedInstances"]
            return client.search_for_series(study, fields=fields, **page)

        found = self._all_pages(search, _SERIES, _MOST_SERIES)
        if len(found) > _MOST_SERIES:
            raise LimitError(f"The study has more than {_MOST_SERIES:,} series. Leave it out.")
        return [
            ListedSeries(
                uid,
                modality=_text(one, "00080060"),
                number=_text(one, "00200011"),
                description=_text(one, "0008103E"),
                instances=int(count) if (count := _text(one, "00201209")).isdecimal() else 0,
            )
            for uid, one in sorted(found.items())
        ]

    def fetch(self, study: str, series: ListedSeries, folder: Path) -> None:
        def download(client: DICOMwebClient) -> None:
            size = count = 0
            as_stored = (("application/dicom", "*"),)
            for count, instance in enumerate(client.iter_series(study, series.uid, as_stored), 1):
                instance.save_as(file := folder / f"{count}.dcm")
                if (size := size + file.stat().st_size) > MAX_SERIES_BYTES:
                    raise PacsError(f"Series {series.number} is past the limit of 2 GiB.")
            if count < max(series.instances, 1):
                raise requests.exceptions.ChunkedEncodingError

        folder.mkdir(parents=True)
        self._attempt(f"send series {series.number}", download)

    def store(self, result: Dataset) -> None:
        """Unless it is there, as it may be even after an attempt that seemed to fail."""

        def is_there(client: DICOMwebClient) -> bool:
            listed = client.search_for_instances(result.StudyInstanceUID, result.SeriesInstanceUID)
            return any(_text(one, "00080018") == result.SOPInstanceUID for one in listed)

        def upload(client: DICOMwebClient) -> None:
            if not is_there(client) and client.store_instances([result]).get("FailedSOPSequence"):
                raise PacsError(f"The PACS at {self.url} refused to store the {result.Modality}.")

        self._attempt(f"store the {result.Modality}", upload)

    def _all_pages(self, search: Callable[..., list[dict]], tag: str, most: int) -> dict[str, dict]:
        """By UID. A PACS may give shorter pages than were asked for, so only an empty one ends."""
        found: dict[str, dict] = {}
        offset = 0

        def next_page(client: DICOMwebClient) -> dict[str, dict]:
            nonlocal offset
            page = search(client, limit=self.page_size, offset=offset)
            offset += len(page)
            return {one[tag]["Value"][0]: one for one in page}

        while len(found) <= most and (page := self._attempt("search", next_page)):
            if page.keys() <= found.keys():
                if len(page) == self.page_size:
                    raise PacsError(f"The PACS at {self.url} repeats one page. Narrow the query.")
                break  # it does not page, and has given all that it has
            found |= page
        return found

    def _attempt(self, what: str, call: Callable[[DICOMwebClient], Result]) -> Result:
        waits = list(self.waits)
        while True:
            try:
                with _WildcardSession() as session:
                    return call(self._client(session))
            except requests.RequestException as error:
                cause, may_pass = _explain(error)
                if not (may_pass and waits):
                    raise PacsError(f"The PACS at {self.url} did not {what}: {cause}") from None
            except (TumorboardError, OSError):
                raise
            except Exception as error:  # the parsers raise anything at all
                raise PacsError(
                    f"The PACS at {self.url} did not {what}: {_NOT_DICOMWEB}"
                ) from error
            time.sleep(waits.pop(0))

    def _client(self, session: requests.Session) -> DICOMwebClient:
        session.max_redirects = 0  # patients' data goes to the operator's address and no other
        if self.token:
            session.headers["Authorization"] = f"Bearer {self.token}"
        elif self.user:
            session.auth = requests.auth.HTTPBasicAuth(self.user.encode(), self.password.encode())
        client = DICOMwebClient(self.url, session, permissive_uid=True, timeout=_TIMEOUT_SECONDS)
        client.set_http_retry_params(retry=False)  # its own do not cover a reply that is cut off
        return client


_NOT_DICOMWEB = f"its reply is not DICOMweb. Check {VARIABLE}URL."
_RERUN = "Run the same command again later to go on."


def _explain(error: requests.RequestException) -> tuple[str, bool]:
    """The cause and the fix, and whether it may pass. The error's own text may hold the query."""
    kinds = requests.exceptions
    if isinstance(error, kinds.HTTPError) and error.response is not None:
        status = error.response.status_code
        if status in _WORTH_RETRYING:
            return f"it failed with HTTP {status}. {_RERUN}", True
        if status in (401, 403):
            names = f"{VARIABLE}USER and _PASSWORD, or _TOKEN"
            return f"it refused with HTTP {status}. Check {names}, and their rights.", False
        return f"it refused with HTTP {status}. Check {VARIABLE}URL, and the PACS's log.", False
    if isinstance(error, kinds.SSLError):
        return "its certificate is not trusted. Set REQUESTS_CA_BUNDLE to its authority's.", False
    if isinstance(error, kinds.TooManyRedirects):
        return f"it redirects to another address. Put that one in {VARIABLE}URL.", False
    if isinstance(error, kinds.ChunkedEncodingError):
        return f"its reply was cut off. {_RERUN}", True
    if isinstance(error, kinds.ConnectionError | kinds.Timeout):
        return f"it cannot be reached, or does not answer. {_RERUN}", True
    return _NOT_DICOMWEB, False


def _text(listed: dict, tag: str) -> str:
    return "".join(str(value or "") for value in listed.get(tag, {}).get("Value", ())[:1]).strip()

"""HDFS through the `hadoop` command, which has the site's name node and security configuration.

The command cannot read from an offset. Only WebHDFS can, so only a file with a `webhdfs://` URI is
split among tasks.
"""

import functools
import getpass
import io
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from typing import IO, Any
from urllib.parse import quote

from mrjob.fs.hadoop import HadoopFilesystem
lazy import httpx

from foldstat.core.errors import UsageError
from foldstat.storage.base import File, FileChangedError, Listing, Store
from foldstat.storage.file_names import is_hidden_match, is_system_metadata
from foldstat.storage.seekable_reader import SeekableReader

_HEAD_BYTES = 1 << 20
_MAX_PATHS_PER_COMMAND = 500
_MIN_REQUEST_BYTES = 256 << 10
_MAX_REQUEST_BYTES = 16 << 20
_LISTING_LINE_PATTERN = re.compile(r"^-\S+ +\S+ .*? \d+ \d{4}-\d\d-\d\d \d\d:\d\d (.+)$", re.M)
_hadoop_command: list[str] = []


class HadoopStore(Store):
    def list_files(self, pattern: str) -> Listing:
        listing = _run_fs_command("-ls", "-R", pattern, missing_ok=True)
        root = "/".join(pattern.split("/")[:3])
        uris = sorted(
            {
                path if "://" in path else root + path
                for path in _LISTING_LINE_PATTERN.findall(listing)
            }
        )
        components = pattern.rstrip("/").split("/")
        hidden_uris = {
            uri
            for uri in uris
            if is_hidden_match(uri.split("/"), components) or _is_incomplete_upload(uri)
        }
        uris = [uri for uri in uris if uri not in hidden_uris]
        files = [
            File(
                uri,
                uri,
                size,
                f"{size}-{mtime_ms}",
                mtime_ms / 1000,
                is_explicit=uri.count("/") < len(components),
                splittable=False,
            )
            for uri, (size, mtime_ms) in zip(uris, _stat_files(uris), strict=True)
        ]
        return Listing(files, sorted(uri for uri in hidden_uris if not is_system_metadata(uri)))

    def open(self, file: File) -> IO[bytes]:
        return io.BufferedReader(_HadoopReader(file), 1 << 20)

    def read(self, file: File, start: int, end: int) -> bytes:
        if end <= _HEAD_BYTES:
            return _read_head(file.uri, file.size, file.fingerprint)[start:end]
        with self.open(file) as stream:
            stream.seek(start)
            return stream.read(end - start)

    def write(self, uri: str, data: bytes | IO[bytes]) -> File:
        with tempfile.TemporaryFile() as stderr_file:
            # Hadoop creates the parent directories, writes a temporary file, and renames it.
            process = _start_fs_command(
                ["-put", "-f", "-", uri], stdin=subprocess.PIPE, stderr=stderr_file
            )
            assert process.stdin
            stream = io.BytesIO(data) if isinstance(data, bytes) else data
            try:
                shutil.copyfileobj(stream, process.stdin)
                process.stdin.close()
            except BrokenPipeError:
                pass  # The exit status and stderr report the cause.
            except BaseException:
                process.kill()  # Otherwise it would commit the partial data at end of file.
                raise
            finally:
                process.wait()
            _validate_exit_status(process, stderr_file, uri)
        # With an empty fingerprint only the size is checked, which saves two JVM starts.
        return File(uri, uri, stream.tell(), "", time.time(), splittable=False)

    def delete_file(self, uri: str) -> None:
        _run_fs_command("-rm", "-f", "-skipTrash", _escape_glob(uri))

    def remove_directory(self, directory: str) -> None:
        _run_fs_command("-rm", "-R", "-f", "-skipTrash", _escape_glob(directory))


class WebHdfsStore(HadoopStore):
    """Reads byte ranges over HTTP, from a name node without Kerberos."""

    def list_files(self, pattern: str) -> Listing:
        files, hidden_names = super().list_files(pattern)
        return Listing([file.replace(splittable=True) for file in files], hidden_names)

    def open(self, file: File) -> IO[bytes]:
        return io.BufferedReader(_WebHdfsReader(file), 1 << 16)

    def read(self, file: File, start: int, end: int) -> bytes:
        if (length := min(end, file.size) - start) <= 0:
            return b""
        data: bytes = _send_webhdfs_request(file, op="OPEN", offset=start, length=length).content
        status = _send_webhdfs_request(file, op="GETFILESTATUS").json()["FileStatus"]
        fingerprint = f"{status['length']}-{status['modificationTime']}"
        if len(data) != length or file.fingerprint not in ("", fingerprint):
            raise FileChangedError.from_file(file)
        return data


def set_hadoop_command(command: Sequence[str]) -> None:
    """Set the `hadoop` command line. If `command` is empty, mrjob searches for the executable."""
    _hadoop_command[:] = command


def qualify_path(path: str) -> str:
    """Return `path` as a URI. A relative one is in the HDFS home, which is created if missing.

    Hadoop names the home after HADOOP_USER_NAME or the Kerberos principal, not the local login.
    """
    if "://" in path:
        return path
    if path.startswith("/"):
        return f"hdfs://{path}"
    _run_fs_command("-mkdir", "-p", path)
    user_name = _run_fs_command("-stat", "%n", ".").splitlines()[-1]
    return f"hdfs:///user/{user_name}/{path}"


class _HadoopReader(SeekableReader):
    """A pipe from `hadoop fs -cat`. A seek, as in an archive, copies the file to disk."""

    def __init__(self, file: File) -> None:
        super().__init__(file.size)
        self._file = file
        self._process: subprocess.Popen[bytes] | None = None
        self._stderr_file = tempfile.TemporaryFile()  # noqa: SIM115
        self._local_copy: Any = None

    def readinto(self, buffer: Any) -> int:
        if not self._local_copy and not self._process:
            arguments = ["-cat", _escape_glob(self._file.uri)]
            self._process = _start_fs_command(
                arguments, stdout=subprocess.PIPE, stderr=self._stderr_file
            )
        source: Any = self._local_copy or (self._process and self._process.stdout)
        count: int = source.readinto(buffer)
        self._position += count
        if not self._local_copy and (not count or self._position >= self._file.size):
            self._validate_end_of_file(source)
        return count

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        for file in filter(None, (self._local_copy, self._stderr_file)):
            file.close()
        super().close()

    def _reset_position(self, position: int) -> None:
        if not self._local_copy:
            temporary_file = _copy_to_local(self._file.uri, self._file.size, self._file.fingerprint)
            self._local_copy = open(temporary_file.name, "rb")  # noqa: SIM115
        self._position = self._local_copy.seek(position)

    def _validate_end_of_file(self, pipe: IO[bytes]) -> None:
        """Raise OSError if the command failed, or FileChangedError if the file changed."""
        file = self._file
        process = self._process
        assert process
        if process.returncode is not None:
            return
        if pipe.read(1):
            raise FileChangedError.from_file(file)
        process.wait()
        _validate_exit_status(process, self._stderr_file, file.name)
        if self._position != file.size:
            raise FileChangedError.from_file(file)
        if file.fingerprint and "{}-{}".format(*_stat_files([file.uri])[0]) != file.fingerprint:
            raise FileChangedError.from_file(file)


class _WebHdfsReader(SeekableReader):
    """Reads by ranged requests that grow with sequential reading, so a seek copies nothing."""

    def __init__(self, file: File) -> None:
        super().__init__(file.size)
        self._file = file
        self._sequential_start = 0
        self._unread = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            sequential_bytes = self._position - self._sequential_start
            end = self._position + min(_MIN_REQUEST_BYTES + sequential_bytes, _MAX_REQUEST_BYTES)
            self._unread = memoryview(WebHdfsStore().read(self._file, self._position, end))
        count = min(len(buffer), len(self._unread))
        buffer[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        self._position += count
        return count

    def _reset_position(self, position: int) -> None:
        self._position = self._sequential_start = position
        self._unread = memoryview(b"")


@functools.lru_cache(16)
def _read_head(uri: str, size: int, fingerprint: str) -> bytes:
    """Return the first _HEAD_BYTES. Cached, because each repeated read would start a JVM."""
    with HadoopStore().open(File(uri, uri, size, fingerprint)) as stream:
        return stream.read(_HEAD_BYTES)


@functools.lru_cache(1)
def _copy_to_local(uri: str, size: int, fingerprint: str) -> Any:
    """Return a temporary local copy, which is deleted when it is evicted from the cache.

    Cached, because an archive is opened to list its members, and again for each member.
    """
    local_copy = tempfile.NamedTemporaryFile(prefix="foldstat-")  # noqa: SIM115
    with _HadoopReader(File(uri, uri, size, fingerprint)) as stream:
        shutil.copyfileobj(stream, local_copy, 1 << 20)
    local_copy.flush()
    return local_copy


def _stat_files(uris: Sequence[str]) -> list[tuple[int, int]]:
    """Return each file's size and mtime in milliseconds. `-ls` has a resolution of one minute."""
    text = "".join(
        _run_fs_command(
            "-stat", "%b %Y", *map(_escape_glob, uris[start : start + _MAX_PATHS_PER_COMMAND])
        )
        for start in range(0, len(uris), _MAX_PATHS_PER_COMMAND)
    )
    return [(int(size), int(mtime)) for size, mtime in re.findall(r"^(\d+) (\d+)$", text, re.M)]


def _send_webhdfs_request(file: File, **query: Any) -> Any:
    """Return the response to a WebHDFS GET request for `file`.

    Raises FileChangedError on 404, UsageError on 401, and OSError on any other failure.
    """
    _, _, host, path = file.uri.split("/", 3)
    query["user.name"] = os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
    try:
        response = _get_http_client().get(f"http://{host}/webhdfs/v1/{quote(path)}", params=query)
    except httpx.HTTPError as error:
        raise OSError(f"{file.name}: {error}") from error
    if response.status_code == httpx.codes.NOT_FOUND:
        raise FileChangedError.from_file(file)
    if response.status_code == httpx.codes.UNAUTHORIZED:
        raise UsageError(f"{file.name}: this name node asks for Kerberos; use its hdfs:// address")
    if not response.is_success:
        raise OSError(
            f"{file.name}: WebHDFS answered {response.status_code} {response.reason_phrase}"
        )
    return response


@functools.cache
def _get_http_client() -> Any:
    return httpx.Client(follow_redirects=True, timeout=120, trust_env=False)


def _is_incomplete_upload(uri: str) -> bool:
    return uri.endswith("._COPYING_")


def _escape_glob(uri: str) -> str:
    return re.sub(r"[][*?{}\\]", r"\\\g<0>", uri)


def _run_fs_command(*arguments: str, missing_ok: bool = False) -> str:
    """Run `hadoop fs` and return its stdout. Raises OSError if it fails."""
    with tempfile.TemporaryFile() as stderr_file:
        process = _start_fs_command(arguments, stdout=subprocess.PIPE, stderr=stderr_file)
        output = process.communicate()[0]
        stderr_file.seek(0)
        if not (missing_ok and not output and b"No such file" in stderr_file.read()):
            _validate_exit_status(process, stderr_file, arguments[-1])
    return output.decode()


def _start_fs_command(arguments: Sequence[str], **streams: Any) -> subprocess.Popen[bytes]:
    command = HadoopFilesystem(_hadoop_command or None).get_hadoop_bin()
    streams.setdefault("stdin", subprocess.DEVNULL)
    try:
        return subprocess.Popen([*command, "fs", *arguments], **streams)
    except FileNotFoundError:
        raise UsageError(
            f"{arguments[-1]}: the command {command[0]} was not found; set HADOOP_HOME"
        ) from None


def _validate_exit_status(
    process: subprocess.Popen[bytes], stderr_file: IO[bytes], name: str
) -> None:
    if process.returncode:
        stderr_file.seek(0)
        text = stderr_file.read().decode(errors="replace").strip()
        # Extract the command's error line from among the JVM's warnings and the usage text.
        cause = re.search(r"^-?[a-z]+: .*|^.*\Z", text, re.M)
        raise OSError(f"{name}: {cause[0] if cause and text else 'hadoop fs failed'}")

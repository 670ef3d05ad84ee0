"""A SQLite file that is mounted badly, linked, deleted, replaced, or closed to this user."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from support import eventually
from support.namespaces import launch_under, unshare
from support.sql import query
from zenzip import App, Client, StoreError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they use Linux's mounts and locks")

TICKER = """
    app = zenzip.App(STORE)
    app.schedule("x", {"every": "20ms"}, lambda: say("ran"))
    app.run_forever()
"""


def names(store):
    with Client(store, create=False) as client:
        return [status.name for status in client.status()]


def check_refused(program, *words):
    assert program.wait() == 1
    assert "StoreError" in program.stderr and "damaged" not in program.stderr
    assert all(word in program.stderr for word in words), program.stderr


def test_a_file_that_is_mounted_without_its_folder_is_refused(launch, tmp_path):
    for folder in ("host", "the app"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "z.db").touch()
    store = tmp_path / "the app" / "z.db"
    only_file = unshare(setup="mount --bind host/z.db 'the app/z.db'")
    check_refused(launch_under(launch, only_file, TICKER, store), "mount the folder")
    assert (tmp_path / "host" / "z.db").read_bytes() == b""
    launch_under(launch, unshare(setup="mount --bind host 'the app'"), TICKER, store).expect("ran")


def swap_for_copy(path):
    os.replace(shutil.copy(path, f"{path}.new"), path)


# Each takes the store and a backup that holds the one schedule "restored".
LOSSES = {
    "file deleted": lambda store, backup: os.remove(store),
    "folder moved": lambda store, backup: os.rename(store.parent, f"{store.parent}.old"),
    "file replaced": lambda store, backup: os.replace(backup, store),
    "file overwritten": lambda store, backup: shutil.copyfile(backup, store),
    "wal deleted": lambda store, backup: os.remove(f"{store}-wal"),
    "wal replaced": lambda store, backup: swap_for_copy(f"{store}-wal"),
    "shm deleted": lambda store, backup: os.remove(f"{store}-shm"),
    "shm replaced": lambda store, backup: swap_for_copy(f"{store}-shm"),
}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data" / "z.db"


@pytest.fixture
def backup(tmp_path):
    with Client(tmp_path / "backup.db") as client:
        client.add("restored", "@daily", handler="h")
    return tmp_path / "backup.db"


@pytest.mark.parametrize("loss", LOSSES)
def test_losing_a_file_under_a_live_app_stops_it_loudly(launch, path, backup, caplog, loss):
    restored, program = backup.read_bytes(), launch(TICKER, path)
    program.expect("ran", times=3)
    with App(path) as app:
        app.add("y", "@daily", handler="h")
        LOSSES[loss](path, backup)
        eventually(lambda: "CRITICAL" in caplog.text)
        assert [problem.kind for problem in app.health().problems] == ["engine"]
        assert program.wait() == 1
        assert "while in use" in program.stderr and "while in use" in caplog.text
        left = {file: file.read_bytes() for file in path.parent.glob("*")}
    assert {file: file.read_bytes() for file in path.parent.glob("*")} == left
    if loss in ("file replaced", "file overwritten"):
        assert path.read_bytes() == restored
        assert names(path) == ["restored"]
    if loss.startswith("shm"):
        assert names(path) == ["x", "y"]
    if path.exists():
        assert query(str(path), "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_client_acknowledges_no_write_to_a_lost_file(path, backup, loss):
    with Client(path) as client:
        client.add("folded into the file", "@daily", handler="h")
    with Client(path) as client:
        client.add("before", "@daily", handler="h")
        LOSSES[loss](path, backup)
        with pytest.raises(StoreError, match="while in use"):
            client.add("lost", "@daily", handler="h")
        if path.exists():
            client.add("after", "@daily", handler="h")
            assert "after" in names(path) and "lost" not in names(path)
        else:
            with pytest.raises(StoreError, match="does not exist"):
                client.add("after", "@daily", handler="h")


@pytest.mark.parametrize("loss", sorted(set(LOSSES) - {"folder moved", "file overwritten"}))
def test_a_newcomer_is_refused_while_another_has_the_lost_files_open(launch, path, backup, loss):
    with Client(path) as idle:
        idle.add("before", "@daily", handler="h")
        LOSSES[loss](path, backup)
        check_refused(launch(TICKER, path), "deleted or replaced")


def test_overwriting_is_noticed_after_a_crash_too(launch, path, backup):
    crashed = launch(TICKER, path)
    crashed.expect("ran")
    crashed.kill()
    before, program = path.stat().st_size, launch(TICKER.replace("20ms", "300ms"), path)
    eventually(lambda: path.stat().st_size > before)
    program.expect("ran", times=len(program.said("ran")) + 2)
    shutil.copyfile(backup, path)
    program.expect_log("it was overwritten")


def test_a_backup_that_is_copied_over_a_crashed_store_never_meets_its_log(launch, path, tmp_path):
    with Client(path) as idle:
        idle.add("restored", "@daily", handler="h")
        idle.backup(tmp_path / "backup.db")
        crashed = launch(TICKER, path)
        crashed.expect("ran")
        crashed.kill()
        query(str(path), "PRAGMA wal_checkpoint")
        shutil.copyfile(tmp_path / "backup.db", path)
        check_refused(launch(TICKER, path), "replaced by a backup")
        with pytest.raises(StoreError, match="overwritten"):
            idle.add("lost", "@daily", handler="h")
    assert names(path) == ["restored"]


def test_a_log_that_is_deleted_just_after_a_fork_is_missed(launch, path):
    script = """
        client = zenzip.Client(STORE)
        client.add("before", "@daily", handler="h")
        os.wait() if os.fork() else os._exit(0)
        os.remove(STORE + "-wal")
        client.status()
    """
    check_refused(launch(script, path), "its -wal file was deleted")


def test_touching_and_checkpointing_a_live_store_is_no_loss(launch, path):
    program = launch(TICKER, path)
    for mode in ["PASSIVE", "TRUNCATE", "RESTART"] * 5:
        program.expect("ran", times=len(program.said("ran")) + 2)
        path.touch()
        program.expect("ran", times=len(program.said("ran")) + 2)
        query(str(path), f"PRAGMA wal_checkpoint({mode})")
    assert (program.stop(), program.stderr) == (0, "")


def test_links_lead_to_one_store_with_one_log(tmp_path, path, backup):
    (tmp_path / "link.db").symlink_to("data/z.db")
    (tmp_path / "folder").symlink_to("data")
    with Client(tmp_path / "link.db") as by_link, Client(tmp_path / "folder/z.db") as by_folder:
        by_link.add("a", "@daily", handler="h")
        by_folder.add("b", "@daily", handler="h")
        assert names(path) == ["a", "b"]

        os.link(path, tmp_path / "hard.db")
        with pytest.raises(StoreError, match="hard link"):
            names(tmp_path / "hard.db")

        (tmp_path / "link.db").unlink()
        by_link.add("c", "@daily", handler="h")
        (tmp_path / "link.db").symlink_to(backup)
        with pytest.raises(StoreError, match="a link on its path was replaced"):
            by_link.add("d", "@daily", handler="h")
        assert names(path) == ["a", "b", "c"]


@pytest.fixture
def share(tmp_path, path):
    """Shows the store's folder again under a file system's name. Locks do not cross it."""
    mount = tmp_path / "shared"

    def share(kind):
        mount.mkdir()
        command = ["bindfs", "--no-allow-other", "-o", f"subtype={kind}", path.parent, mount]
        if not shutil.which("bindfs") or subprocess.run(command, check=False).returncode:
            pytest.skip("it needs bindfs, and the right to mount with FUSE")
        return mount / path.name

    yield share
    if mount.is_mount():
        subprocess.run(["fusermount", "-uz", mount], check=True)


def test_a_link_does_not_hide_a_network_file_system(share, tmp_path):
    (tmp_path / "link.db").symlink_to(share("sshfs"))
    with pytest.raises(StoreError, match=r"network file system \(fuse.sshfs\)"):
        App(tmp_path / "link.db").start()


@pytest.fixture
def in_guest(launch, share, tmp_path):
    """Starts a program that sees the store through a shared folder, under another boot id."""
    store = share("virtiofs")

    def start(boot="first"):
        (tmp_path / boot).write_text(boot)
        guest = unshare(setup=f"mount --bind {boot} /proc/sys/kernel/random/boot_id")
        return launch_under(launch, guest, TICKER, store)

    return start


def test_a_virtual_machine_may_use_a_shared_folder_but_not_with_its_host(in_guest, path):
    first = in_guest()
    first.expect("ran")
    first.expect_log("prefer a named volume")
    with pytest.raises(StoreError, match="other side of a shared folder"):
        names(path)
    check_refused(in_guest("second"), "other side of a shared folder")
    first.kill()
    restarted = in_guest()
    restarted.expect("ran")
    assert restarted.stop() == 0

    with App(path) as on_host:
        assert on_host.history("x")
        check_refused(in_guest(), "other side of a shared folder")


def test_a_store_that_a_dead_virtual_machine_left_open_is_free_after_a_while(in_guest, path):
    guest = in_guest()
    guest.expect("ran")
    guest.kill()
    for file in path.parent.iterdir():
        os.utime(file, (time.time() - 31,) * 2)
    assert names(path) == ["x"]
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.slow
def test_a_virtual_machine_that_slept_while_its_host_took_the_store_stops(in_guest, path):
    guest = in_guest()
    guest.expect("ran")
    os.remove(f"{path}-kernel")  # As the host does, once the store has been quiet.
    guest.expect_log("other side of a shared folder")
    assert guest.wait() == 1


def without_privileges():
    """Without its capabilities, even root is bound by the modes of the files that it owns."""
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    return drop if os.getuid() == 0 else []


@pytest.mark.parametrize(
    ("closed", "mode"),
    [
        ("top/data/z.db", 0o200),
        ("top/data/z.db", 0o460),
        ("top/data/z.db-wal", 0o400),
        ("top/data/z.db-shm", 0o000),
        ("top/data", 0o500),
        ("top/data", 0o600),
        ("top", 0o600),
    ],
)
@pytest.mark.parametrize("script", [TICKER, "zenzip.Client(STORE).status()"], ids=["app", "client"])
def test_a_permission_error_says_so_and_names_the_place(launch, tmp_path, closed, mode, script):
    store, closed = tmp_path / "top/data/z.db", tmp_path / closed
    store.parent.mkdir(parents=True)
    with Client(store) as client:
        client.status()
    closed.touch()
    closed.chmod(mode)
    try:
        program = launch_under(launch, without_privileges(), script, store)
        check_refused(program, "permission denied", f" {closed},")
    finally:
        closed.chmod(0o700)


def test_a_read_only_mount_says_so(launch, path):
    read_only = unshare(setup="mount --bind -o ro data data")
    check_refused(launch_under(launch, read_only, TICKER, path), "read-only file system")

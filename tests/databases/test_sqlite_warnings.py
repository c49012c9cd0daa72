"""The doctor warns of what can corrupt a SQLite file, neither of which a test can bring about."""

import pytest

from rowq.client import doctor

pytestmark = pytest.mark.databases("sqlite")


def warnings(broker):
    return " ".join(one.text for one in doctor.examine(broker, 60) if one.level == "warning")


@pytest.mark.parametrize(("kind", "warns"), [("nfs4", True), ("cifs", True), ("ext4", False)])
def test_a_file_on_a_network_file_system_is_warned_of(broker, monkeypatch, kind, warns):
    monkeypatch.setattr(doctor, "file_system_of", lambda path: kind)
    assert (f"network file system ({kind})" in warnings(broker)) == warns


@pytest.mark.parametrize(("version", "warns"), [("3.51.2", True), ("3.51.3", False)])
def test_a_version_with_the_wal_reset_bug_is_warned_of(tmp_path, version, warns):
    settings = {
        "journal_mode": "wal",
        "page_size": "4096",
        "page_count": "1",
        "freelist_count": "0",
    }
    findings = doctor.sqlite_findings(str(tmp_path / "app.db"), version, settings)
    assert any("can corrupt" in one.text for one in findings if one.level == "warning") == warns

import ssl
import subprocess
from hashlib import sha256
from pathlib import Path

import pytest
import trustme

from assayline.infra import programs
from assayline.schemas.errors import UserError


def test_java_reads_the_systems_authorities_from_our_trust_store(tmp_path, monkeypatch):
    java = Path(programs.java()).resolve()
    company, public = trustme.CA(), trustme.CA()
    company.cert_pem.write_to_path(tmp_path / "company.pem")
    public.cert_pem.write_to_path(tmp_path / "public.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    (tmp_path / "trusted.jks").write_bytes(programs.trust_store(tmp_path / "public.pem"))

    command = [java.with_name("keytool"), "-list", "-keystore", tmp_path / "trusted.jks"]
    listed = subprocess.run(command, input="\n", capture_output=True, text=True, check=True, start_new_session=True)
    for authority in (company, public):
        certificate = ssl.PEM_cert_to_DER_cert(authority.cert_pem.bytes().decode())
        assert sha256(certificate).digest().hex(":").upper() in listed.stdout


def test_a_failed_download_gives_the_whole_cause_and_the_way_out(tmp_path, monkeypatch):
    java = programs.java()
    maven = tmp_path / "mvn"
    said = ["Plugin could not be resolved:", "\tPKIX path building failed", "-> [Help 1]", "Re-run Maven with -X"]
    maven.write_text("#!/bin/sh\n" + "".join(f"echo '[ERROR] {line}'\n" for line in said) + "exit 1\n")
    maven.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "_cache", lambda: tmp_path)
    monkeypatch.setattr(programs, "java", lambda: java)
    with pytest.raises(UserError, match=r"Apache Kafka: Plugin .*: PKIX path building failed\nCheck the network"):
        programs.kafka_jars()

"""Runs at s3:// URIs, against moto on loopback, under a role that has the fewest rights."""

import json
import threading
import time
from urllib.parse import parse_qs, unquote

import pytest
from clusters import ENVS, LIGHT

import raydqn
from raydqn import RaydqnError
from raydqn.base import lease
from raydqn.base.storage import Mirror

ECHO = f"{ENVS}:Echo"
INLINE = {**LIGHT, "layout": "inline", "device": "cpu", "quiet": True}
BUCKET, ROLE, OWNER = "bucket", "role", "owner"
DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


class Guarded:
    """The role may list, get and put under `prefix`. As on S3, it is not told what is missing."""

    def __init__(self, app):
        self.app, self.prefix = app, ""

    def __call__(self, request, respond):
        if f"Credential={OWNER}/" in request.get("HTTP_AUTHORIZATION", ""):
            return self.app(request, respond)
        key = unquote(request["RAW_URI"].partition("?")[0]).removeprefix(f"/{BUCKET}").lstrip("/")
        method, answers = request["REQUEST_METHOD"], []
        listed = parse_qs(request["QUERY_STRING"]).get("prefix", [""])[0] if method == "GET" else ""
        if method in ("GET", "HEAD", "PUT") and (key or listed).startswith(self.prefix):
            body = list(self.app(request, lambda *answer: answers.extend(answer)))
            if not answers[0].startswith("404"):
                respond(*answers)
                return body
        respond("403 Forbidden", [("Content-Type", "application/xml")])
        return [DENIED]


@pytest.fixture(scope="module")
def server():
    pytest.importorskip("moto")
    import boto3
    import s3fs
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    guarded = Guarded(create_backend_app("s3"))
    listener = make_server("127.0.0.1", 0, guarded, threaded=True)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.port}",
        "AWS_ACCESS_KEY_ID": ROLE,
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "NO_PROXY": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        for name, value in settings.items():
            patch.setenv(name, value)
        guarded.owner = boto3.client("s3", aws_access_key_id=OWNER, aws_secret_access_key="dummy")
        guarded.owner.create_bucket(Bucket=BUCKET)
        s3fs.S3FileSystem.clear_instance_cache()
        yield guarded
        s3fs.S3FileSystem.clear_instance_cache()
    listener.shutdown()


@pytest.fixture
def uri(server, tmp_path):
    server.prefix = f"{tmp_path.name}/lr=[0.1, 1] é*/"
    return f"s3://{BUCKET}/{server.prefix.rstrip('/')}"


def test_a_limited_role_trains_resumes_and_scores_in_a_folder_made_by_the_console(server, uri):
    for marker in ("", "checkpoints/"):
        server.owner.put_object(Bucket=BUCKET, Key=server.prefix + marker)
    first = raydqn.train(ECHO, out=uri, steps=100_000, **INLINE).summary
    with pytest.raises(RaydqnError, match="already exists"):
        raydqn.train(ECHO, out=uri, steps=1, **INLINE)
    raydqn.resume(f"{uri}/", steps=1, quiet=True)
    assert raydqn.Run.open(uri).summary["env_steps"] > first["env_steps"]
    assert raydqn.evaluate(uri, 100)["return_mean"] == 4


def test_what_is_missing_is_told_from_what_is_forbidden(uri):
    with pytest.raises(RaydqnError, match="is not a run folder"):
        raydqn.resume(uri)
    with pytest.raises(RaydqnError, match=r"cannot read s3://bucket/theirs: Access Denied"):
        raydqn.train(ECHO, out=f"s3://{BUCKET}/theirs", steps=1, **INLINE)


def test_a_second_writer_is_refused_until_the_first_is_done(uri):
    refusals = []

    def intrude(_):
        with pytest.raises(RaydqnError, match="another process is training") as refusal:
            raydqn.resume(uri, steps=1, quiet=True)
        refusals.append(refusal)

    raydqn.train(ECHO, out=uri, steps=1, callbacks=[intrude], **INLINE)
    assert refusals and raydqn.resume(uri, steps=1, quiet=True).status == "finished"


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(lease, "_machine", iter(map(str, range(10**6))).__next__)  # never this one


def test_a_writer_on_another_machine_is_known_by_its_renewals(uri, brief):
    with Mirror(uri).locked(), pytest.raises(RaydqnError, match=r"training .*: process \d+ on"):
        Mirror(uri).locked().__enter__()


@pytest.mark.parametrize("where", ["here", "elsewhere", "cut short"])
def test_a_dead_writers_lease_is_taken_over(server, uri, where, monkeypatch):
    machine = lease._machine() if where == "here" else "another"
    note = json.dumps({"machine": machine, "pid": 1, "started": 0, "time": time.time()})
    body = "" if where == "cut short" else note
    server.owner.put_object(Bucket=BUCKET, Key=f"{server.prefix}.locks/7", Body=body)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 10**6 if where == "here" else 0.2)
    with Mirror(uri).locked():
        assert server.owner.head_object(Bucket=BUCKET, Key=f"{server.prefix}.locks/8")


def test_of_two_that_start_together_one_wins_and_one_that_was_replaced_writes_no_more(uri):
    first, second = Mirror(uri), Mirror(uri)
    with first.locked():
        assert not second._remote.create(".locks/1", b"")
        assert second._remote.create(".locks/2", b"")
        (first.path / "summary.json").write_text("{}")
        with pytest.raises(RaydqnError, match=r"has taken over .* the run is in "):
            first.upload()
    assert not second.holds_anything()
    first._complete = True


def test_a_writer_catches_up_with_what_was_written_before_it_had_the_lease(uri):
    early, late = Mirror(uri), Mirror(uri)
    for text in ("old", "newer"):
        late.download()
        (early.path / "summary.json").write_text(text)
        early.upload()
    with late.locked():
        assert (late.path / "summary.json").read_text() == "newer"

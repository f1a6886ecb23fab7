import asyncio
import json
from hashlib import sha256
from types import SimpleNamespace

import pytest

from callboard.activities.steps.documents import Documents
from callboard.activities.steps.refusals import Unknown
from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store
from callboard.serving import serve
from callboard.spec.errors import PermanentError, Refused

DAY_US = 86_400_000_000


@pytest.fixture
def clock():
    clock = SimpleNamespace(us=0)
    clock.now_us = lambda: clock.us
    return clock


@pytest.fixture
def documents(store, clock):
    return Documents(store, clock)


async def bytes_stored(store):
    return [key async for key, _ in store.scan(Keyspace.STATE, "document-bytes")]


@pytest.mark.parametrize(
    ("name", "stated", "data", "value"),
    [
        ("a.CSV", "application/vnd.ms-excel", b"\xef\xbb\xbfk;v\r\n1;2\r\n", [{"k": "1", "v": "2"}]),
        ("prices", "text/csv; charset=utf-8", b"k\n1", [{"k": "1"}]),
        ("a.json", "application/octet-stream", b'\xef\xbb\xbf{"k": [1]}', {"k": [1]}),
        ("a.txt", None, "é\n".encode(), "é\n"),
    ],
)
async def test_a_step_gets_the_value_that_the_documents_type_gives(documents, attempt, name, stated, data, value):
    document, _ = await documents.upload(data, name, stated)

    assert await attempt("steps.document", reference=f"doc:{document['id']}") == value


async def test_a_reference_means_the_newest_version_unless_it_names_one(documents, attempt):
    document_id = (await documents.upload(b"%PDF-1", "scan.pdf"))[0]["id"]
    await documents.add_version(document_id, b"%PDF-22", "application/octet-stream")
    assert (await documents.add_version(document_id, b"%PDF-22"))["current_version"] == 2

    handle = {"id": document_id, "name": "scan.pdf", "content_type": "application/pdf"}
    for suffix, version, size in (("", 2, 7), ("@1", 1, 6)):
        found = await attempt("steps.document", reference=f"doc:{document_id}{suffix}")
        assert found == handle | {"version": version, "size_bytes": size}
    for reference in (f"doc:{document_id}@3", f"doc:{document_id}@0", "doc:*", "doc:doc_000000000000"):
        with pytest.raises(PermanentError, match=r"no (version|document)"):
            await attempt("steps.document", reference=reference)


async def test_known_bytes_give_the_document_whose_newest_version_has_them(documents):
    first, _ = await documents.upload(b"one", "a.txt")
    assert await documents.upload(b"one", "b.txt") == (first, True)
    second = await documents.add_version(first["id"], b"two")

    assert await documents.upload(b"two", "c.txt") == (second, True)
    again, is_known = await documents.upload(b"one", "d.txt")
    assert (is_known, await documents.resolve(again["id"])) == (False, "one")
    assert await documents.usage() == {"documents": 2, "versions": 3, "total_bytes": 9}


async def test_nodes_that_upload_one_large_file_at_once_make_one_document(new_broker):
    data = b"\x89PNG" * 400_000
    nodes = [Documents(Store(await new_broker())) for _ in range(3)]

    uploads = await asyncio.gather(*(node.upload(data, "a.png") for node in nodes))
    await asyncio.gather(*(node.add_version(uploads[0][0]["id"], bytes([n])) for n, node in enumerate(nodes)))

    assert sorted(is_known for _, is_known in uploads) == [False, True, True]
    assert uploads[0][0]["checksum_sha256"] == sha256(data).hexdigest()
    (listed,) = await nodes[0].listing()
    assert listed["current_version"] == 4
    assert await nodes[1].download(listed["id"], 1) == (data, "image/png", "a.png")


async def test_deleting_frees_the_bytes_and_leaves_the_audit_trail(documents, store):
    document_id = (await documents.upload(b"one", "a.txt", tags=["old"]))[0]["id"]
    await documents.change(document_id, tags=["new"], metadata={"by": "import"})
    assert (await documents.listing("old"), len(await documents.listing("new"))) == ([], 1)

    await documents.delete(document_id)

    assert (await documents.listing(), await bytes_stored(store)) == ([], [])
    assert [entry["action"] for entry in await documents.audit(document_id)] == ["uploaded", "updated", "deleted"]
    assert (await documents.upload(b"one", "a.txt"))[0]["id"] != document_id


async def test_a_document_lives_as_long_as_any_upload_asked_and_expires_once(documents, store, clock):
    document_id = (await documents.upload(b"one", "a.txt", ttl_days=1))[0]["id"]
    await documents.upload(b"one", "a.txt", ttl_days=2)
    clock.us = 2 * DAY_US - 1
    assert (await documents.expire(), await documents.resolve(document_id)) == ([], "one")

    clock.us += 1

    with pytest.raises(Unknown, match="has expired"):
        await documents.get(document_id)
    ended = await asyncio.gather(documents.expire(), Documents(store, clock).expire())
    assert [document["status"] for found in ended for document in found] == ["expired"]
    assert await bytes_stored(store) == []


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"name": "a.exe"}, "a document is CSV, JSON"),
        ({"name": "a.json"}, "this is not JSON"),
        ({"data": b"k\n\xe9"}, "a.csv:2: this is not UTF-8"),
        ({"data": bytes(50 * 2**20 + 1)}, "CALLBOARD_MAX_UPLOAD_BYTES"),
        ({"tags": "one"}, "'tags' must be an array"),
        ({"ttl_days": float("nan")}, "'ttl_days' must be"),
    ],
)
async def test_a_bad_upload_is_refused_with_its_cause(documents, given, said):
    with pytest.raises(Refused, match=said):
        await documents.upload(**{"data": b"k", "name": "a.csv"} | given)
    assert await documents.listing() == []


async def test_the_doc_verb_uploads_versions_and_reads(cli, server):
    async def doc(*arguments):
        return await asyncio.to_thread(cli, "doc", *arguments, "--nats", server.url)

    async with serve(nats=server.url):
        document = (await doc("upload", cli.write("a.csv", "k\n1"), "--tag", "x", "--name", "Prices")).output
        assert (await doc("add-version", document["id"], cli.write("b.json", "[2]"))).output["current_version"] == 2
        assert (await doc("read", f"doc:{document['id']}@1")).output == [{"k": "1"}]
        assert json.loads((await doc("download", document["id"])).out) == [2]
        assert "leave out the @1" in (await doc("delete", f"{document['id']}@1")).refusal
        assert "none.csv: No such file" in (await doc("upload", "none.csv")).refusal

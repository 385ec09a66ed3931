"""Whatever goes wrong between us and a server ends in a `ModelError`, or in a safe retry."""

import asyncio
import logging
import time
import traceback
from email.utils import formatdate

import httpx
import pytest

from agentgrammar import Agent, ModelError, UserError
from agentgrammar.events import TextDelta
from agentgrammar.models.remote import model as remote_model
from agentgrammar.models.remote.connection import FIRST_PAUSE, RETRIES
from tests.models.remote.stand_in import DONE, DROP, PROTOCOLS, STALL, Reply, plain

KEY = 'sk-s3cret"key'
BUSY = {"error": {"message": "Loading model", "code": 503}}
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=list(PROTOCOLS))


@pytest.fixture
def protocol():
    return PROTOCOLS["vllm"]


async def failure_of(model):
    with pytest.raises(ModelError) as raised:
        await Agent(model).run("Go.")
    return str(raised.value)


async def test_passing_faults_are_retried_with_growing_pauses(server, protocol, connect, pauses):
    server.play(plain(BUSY, 503), Reply([DROP], None), plain(b"", 429), protocol.frames(["Hi"]))
    assert (await Agent(connect()).run("Go.")).output == "Hi"
    assert all(0.75 <= pause / (FIRST_PAUSE * 2**n) <= 1 for n, pause in enumerate(pauses))
    assert len(pauses) == 3
    assert all(request.body == server.requests[0].body for request in server.requests)


async def test_retries_end(server, connect, pauses):
    server.play(*[plain(BUSY, 503)] * (RETRIES + 1))
    message = await failure_of(connect())
    assert all(part in message for part in ("503", "Loading model", "tried 4 times", server.url))
    assert len(pauses) == RETRIES


async def test_a_server_that_cannot_be_reached_is_named(server, connect, pauses):
    def refuse(request):
        raise httpx.ConnectError("Connection refused")

    async with httpx.AsyncClient(transport=httpx.MockTransport(refuse)) as client:
        message = await failure_of(connect(http_client=client))
    assert f"vLLM server at {server.url} didn't answer" in message
    assert len(pauses) == RETRIES


@pytest.mark.parametrize(
    ("header", "least", "most"),
    [("7", 7, 7), (formatdate(0, usegmt=True), 0, 0), ("-1", 0.3, 0.5), ("nan", 0.3, 0.5)],
)
async def test_retry_after_sets_the_pause(server, protocol, connect, pauses, header, least, most):
    server.play(plain(BUSY, 429, Retry_After=header), protocol.frames(["Hi"]))
    await Agent(connect()).run("Go.")
    [pause] = pauses
    assert least <= pause <= most


@pytest.mark.parametrize("header", ["3600", formatdate(time.time() + 10**7, usegmt=True)], ids=len)
async def test_a_long_retry_after_fails_at_once(server, connect, pauses, header):
    server.play(plain(BUSY, 503, Retry_After=header))
    assert "asked for a wait of" in await failure_of(connect())
    assert not pauses


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (plain({"error": {"message": "bad tag"}}, 400), "400: 'bad tag'"),
        (plain({"object": "error", "message": "flat"}, 400), "400: 'flat'"),
        (plain({"error": "Unauthorized"}, 401), "check api_key"),
        (plain(b"<html>\x1b[2J" + b"x" * 10**5, 404), r"404: '<html>\x1b[2J"),
        (plain(b"", 307, Location="/elsewhere"), "307"),
        (plain({"error": {"message": "no stream"}}), "didn't reply with a stream: 'no stream'"),
        (Reply([b"data: {oops\n\n"]), "other than a JSON object: '{oops'"),
        (Reply([b"data: [1]\n\n"]), "other than a JSON object"),
        (Reply([{"choices": [{"text": 5}]}]), "a frame that its protocol doesn't have"),
        (Reply([{"choices": [{"finish_reason": "abort"}]}]), "gave up on the turn: 'abort'"),
        (Reply([b'data: {"choices": [{"text": "\\ud800"}]}\n\n']), "vLLM server"),
        (Reply([DONE]), "before the turn was over"),
    ],
)
async def test_other_faults_are_not_retried(server, connect, pauses, reply, expected):
    server.play(reply)
    message = await failure_of(connect())
    assert expected in message
    assert len(message) < 1000
    assert not pauses


@each_protocol
@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ([{"error": {"message": "out of memory", "code": 500}}, DONE], "'out of memory'"),
        ([b"event: error\ndata: out of memory\n\n"], "'out of memory'"),
        ([DROP], "broke off its reply"),
        ([b'data: {"cho'], "before the turn was over"),
        ([], "before the turn was over"),
    ],
)
async def test_a_reply_that_has_begun_is_never_retried(server, protocol, connect, ending, expected):
    server.play([*protocol.frames(["A whole answer."], None), *ending])
    assert expected in await failure_of(connect())
    assert len(server.requests) == 1


@pytest.mark.parametrize("protocol", [PROTOCOLS["sglang"]])
async def test_sglang_reports_a_bad_grammar_as_an_abort(server, protocol, connect):
    reason = {"type": "abort", "message": "Failed to compile structural_tag", "status_code": 400}
    server.play([{"text": "", "meta_info": {"finish_reason": reason}}, DONE])
    assert "Failed to compile" in await failure_of(connect())


@pytest.mark.parametrize("protocol", [PROTOCOLS["sglang"]])
async def test_sglang_may_not_change_what_it_has_sent(server, protocol, connect):
    server.play([*protocol.frames(["a", "b"], None), protocol.frames(["x", "y", "z"], None)[-1]])
    assert "took back text" in await failure_of(connect())


@pytest.mark.parametrize("status", [None, 200])
async def test_a_silent_server_times_out(server, connect, status):
    server.play(Reply([STALL], status))
    async with httpx.AsyncClient(timeout=httpx.Timeout(None, read=0.05)) as client:
        assert "timed out" in await failure_of(connect(http_client=client))
    assert server.hung_up.wait(60)
    assert len(server.requests) == 1


@each_protocol
async def test_cancelling_a_run_hangs_up(server, protocol, connect):
    server.play([*protocol.frames(["Once upon"], None), STALL], protocol.frames(["Hi"]))
    agent, started = Agent(connect()), asyncio.Event()

    async def run():
        async for _ in agent.stream("Go."):
            started.set()

    task = asyncio.create_task(run())
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(server.hung_up.wait, 60)
    assert (await agent.run("Again.")).output == "Hi"


async def test_leaving_a_stream_hangs_up(server, protocol, connect):
    server.play([*protocol.frames(["Once upon"], None), STALL])
    async with Agent(connect()).stream("Go.") as events:
        assert isinstance(await anext(aiter(events)), TextDelta)
    assert await asyncio.to_thread(server.hung_up.wait, 60)


async def test_closing_the_model_ends_its_runs(server, protocol, connect):
    server.play([*protocol.frames(["Once upon"], None), STALL])
    model = connect()
    async with Agent(model).stream("Go.") as stream:
        events = aiter(stream)
        await anext(events)
        await model.aclose()
        with pytest.raises((ModelError, UserError)):
            await anext(events)
    with pytest.raises(UserError, match="has been closed"):
        await Agent(model).run("Go.")


@each_protocol
@pytest.mark.parametrize("ending", [STALL, DROP], ids=["stall", "drop"])
async def test_a_finished_reply_needs_no_end(server, protocol, connect, monkeypatch, ending):
    monkeypatch.setattr(remote_model, "LINGER", 0.01)
    server.play([*protocol.frames(["Hi"]), ending], protocol.frames(["Again"]))
    async with httpx.AsyncClient(timeout=None) as client:
        agent = Agent(connect(http_client=client))
        for expected in ("Hi", "Again"):
            assert (await asyncio.wait_for(agent.run("Go."), 120)).output == expected


@pytest.mark.parametrize(
    "replies",
    [
        [plain({"error": {"message": f"{KEY} is wrong"}}, 401)],
        [plain({"detail": [{"input": KEY}]}, 422)],
        [plain(b"x" * 490 + KEY.encode(), 503)] * 4,
        [[{"error": f"Bearer {KEY}"}]],
        [[{"choices": KEY}]],
        [Reply([DROP], None)] * 4,
    ],
)
async def test_the_api_key_is_sent_and_never_shown(server, connect, pauses, caplog, replies):
    caplog.set_level(logging.DEBUG)
    server.play(*replies)
    model = connect(api_key=KEY + "\n")
    with pytest.raises(ModelError) as raised:
        await Agent(model).run("Go.")
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    shown = [*traceback.format_exception(raised.value), caplog.text, repr(model), repr(vars(model))]
    assert "s3cret" not in "".join(shown)
    assert not isinstance(raised.value.__context__, httpx.HTTPError)

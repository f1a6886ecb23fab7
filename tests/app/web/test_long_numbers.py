"""A process's input and output over HTTP."""

PROCESS = """
name: plus
input_schema: {properties: {n: {type: number}}, required: [n]}
tasks: [{id: only, switch: end}]
output: "$: input.n + 1"
"""


async def test_a_process_takes_and_gives_every_digit(api):
    await api("POST /workflows", PROCESS.encode(), 201)

    response = await api.raw("POST /workflows/plus/run", b'{"input": {"n": 12345678901234567890.123456789}}')

    assert '"output":12345678901234567891.123456789,' in await response.text()
    assert "out of range" in (await api("POST /workflows/plus/run", b'{"input": {"n": 1e999}}', 400))["error"]

"""Random trees of branches, children, calls, timers and events, whose calls fail and whose node is killed."""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import count

import pytest

from callboard import Context, WorkflowError, activity, entity, on, workflow

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")

SEEDS = range(6)


@activity
def work(label: int) -> int: ...


def random_tree(rng, labels, kinds, depth=3):
    if depth and rng.random() < 0.8:
        parts = [random_tree(rng, labels, kinds, depth - 1) for _ in range(rng.randint(2, 3))]
        return [rng.choice(["in turn", "in turn", "side by side", "side by side", "child"]), parts]
    return [rng.choice(kinds), next(labels)]


def expected_of(tree):
    return list(map(expected_of, tree[1])) if isinstance(tree[1], list) else tree[1]


async def walk(ctx, tree):
    kind, given = tree
    match kind:
        case "in turn":
            return [await walk(ctx, part) for part in given]
        case "side by side":
            return await ctx.wait([ctx.spawn(walk(ctx, part)) for part in given])
        case "child":
            return await ctx.wait([ctx.child(walker, part) for part in given])
        case "sleep":
            await ctx.sleep(given % 3)
        case "race":
            await ctx.wait([ctx.sleep(1), ctx.sleep(2)], 1, timeout=1000)
        case "event":
            await ctx.emit(f"e{given}", given)
            given = (await ctx.receive(f"e{given}", timeout=1000)).data
    result = await ctx.call(work, given)
    await ctx.sleep(1)
    await ctx.call(work, -given)  # From here on, the first call has certainly finished.
    return result


@workflow
async def walker(ctx: Context, tree: list):
    return await walk(ctx, tree)


@entity
@dataclass
class Walker:
    walks: int = 0

    @on("walk")
    async def walk(self, ctx: Context, tree: list) -> None:
        self.walks += 1
        ctx.finish([await walk(ctx, tree), self.walks])


@pytest.mark.parametrize("seed", SEEDS)
async def test_retries_lead_to_the_same_result_and_repeat_no_finished_call(scene, seed):
    rng, made = random.Random(seed), Counter()
    tree = random_tree(rng, count(1), ["call", "sleep", "race", "event"])
    failing = {sign * label for label in range(1, 28) for sign in (1, -1) if rng.random() < 0.15}

    def answer(label):
        assert label < 0 or not made[-label]
        made[label] += 1
        if label in failing:
            failing.remove(label)
            raise ConnectionError(label)
        return label

    scene.mock(work, answer)
    tries, run = len(failing) + 1, await scene.start(walker, tree)
    for _ in range(tries):
        try:
            result = await run.result()
            break
        except WorkflowError as error:
            assert error.error_type == "ConnectionError"  # noqa: PT017 - how often it fails is not known.
            if rng.random() < 0.5:
                await scene.crash_and_restart()
            await run.retry()

    assert result == expected_of(tree)


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_handler_goes_on_through_kills_and_makes_each_call_once(scene, seed):
    rng = random.Random(seed)
    tree = random_tree(rng, count(1), ["call", "sleep", "race"])
    calls = scene.mock(work, lambda label: label)
    run = await scene.start(Walker)

    await run.send("walk", tree)
    for _ in range(4):
        await scene.advance(rng.choice([0, 1, 2]))
        await scene.crash_and_restart()

    assert await run.result() == [expected_of(tree), 1]
    assert set(Counter(call["label"] for call in calls.calls).values()) == {1}

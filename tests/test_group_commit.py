import asyncio

from minga.db.group_commit import MAX_GROUP, GroupCommit


def groups_of(calls, turns_apart):
    groups = []

    async def commit(group):
        groups.append(group)
        return [-call for call in group]

    async def run():
        commits, answers = GroupCommit(commit), []
        for call in range(calls):
            answers.append(commits.submit(call, call))
            for _ in range(turns_apart):
                await asyncio.sleep(0)
        assert await asyncio.gather(*answers) == [-call for call in range(calls)]

    asyncio.run(run())
    return groups


def test_calls_that_are_already_arriving_share_a_group():
    assert groups_of(3, turns_apart=2) == [[0, 1, 2]]


def test_a_lone_call_waits_for_no_other():
    assert groups_of(3, turns_apart=20) == [[0], [1], [2]]


def test_a_steady_stream_does_not_hold_a_group_open():
    assert list(map(len, groups_of(MAX_GROUP + 10, turns_apart=2))) == [MAX_GROUP, 10]

"""A bot and its issues, from their start to each kind of end."""

from tests.runs import unique
from tests.workflows.bot.scenario import bot_with_three_issues


async def test_issues_share_the_day_continue_as_new_and_end(client):
    await bot_with_three_issues(unique("bot"), client)

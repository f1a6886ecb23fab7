"""`sql.query` and `sql.execute`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from callboard.activities.common.declaring import AT_MOST_ONCE, REPEATABLE, checking_input, declare, needing_extra
from callboard.activities.secrets.access import reveal
from callboard.spec.program.activities import ActivityContext, Terms

if TYPE_CHECKING:
    from callboard.activities.sql.client import Databases

QUERY = "sql.query"
EXECUTE = "sql.execute"


class Query(Struct, frozen=True, kw_only=True):
    """Runs one SQL statement. Gives `rows`, each a mapping by column, `columns` and `row_count`.

    One that does not start with `SELECT` has one attempt.
    """

    connection_string_secret_key: str
    query: str
    parameters: dict[str, Any] = {}


class Execution(Struct, frozen=True, kw_only=True):
    """Runs one SQL statement, or a batch of it, in one transaction. Gives `row_count`."""

    connection_string_secret_key: str
    statement: str
    parameters: dict[str, Any] | list[dict[str, Any]] = {}


async def run_query(
    connection_string: str, query: str, parameters: Mapping[str, Any] | Sequence[Any], context: ActivityContext
) -> dict[str, Any]:
    """A mapping fills `:name` placeholders, and a list `$1`, `$2` and so on. Gives what `sql.query` does."""
    from callboard.activities.sql.statements import statement_of

    numbered = not isinstance(parameters, Mapping)
    named = parameters if isinstance(parameters, Mapping) else {str(n): value for n, value in enumerate(parameters, 1)}
    databases = await _databases(context)
    with checking_input(QUERY):
        return await databases.query(connection_string, statement_of(query, numbered=numbered), named, context)


def query_terms(query: object) -> Terms:
    from callboard.activities.sql.statements import starts_with_select

    return AT_MOST_ONCE if isinstance(query, str) and not starts_with_select(query) else REPEATABLE


async def _databases(context: ActivityContext) -> "Databases":
    await needing_extra("sql", "callboard.activities.sql.client")
    from callboard.activities.sql.client import open_databases

    return await context.shared(open_databases)


async def _query(query: Query, context: ActivityContext) -> dict[str, Any]:
    connection_string = await reveal(context, query.connection_string_secret_key)
    return await run_query(connection_string, query.query, query.parameters, context)


async def _execute(execution: Execution, context: ActivityContext) -> dict[str, Any]:
    from callboard.activities.sql.statements import statement_of

    connection_string = await reveal(context, execution.connection_string_secret_key)
    databases = await _databases(context)
    batch = execution.parameters if isinstance(execution.parameters, list) else [execution.parameters]
    with checking_input(EXECUTE):
        return await databases.execute(
            connection_string, statement_of(execution.statement, numbered=False), batch, context
        )


ACTIVITIES = (
    declare(QUERY, Query, lambda given: query_terms(given.get("query")), _query),
    declare(EXECUTE, Execution, lambda _: AT_MOST_ONCE, _execute),
)

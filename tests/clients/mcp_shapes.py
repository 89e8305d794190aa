"""A server on the official Python SDK, with a tool for each shape of result."""

from mcp.server import MCPServer
from pydantic import BaseModel

server = MCPServer("shapes")


class Row(BaseModel):
    id: int
    state: str = "open"


@server.tool()
def count() -> int:
    return 1234567890123456789


@server.tool()
def words() -> list[str]:
    return ["a", "b"]


@server.tool()
def rows() -> list[Row]:
    return [Row(id=1), Row(id=2)]


@server.tool()
def row() -> Row:
    return Row(id=1)


@server.tool()
def scores() -> dict[str, int]:
    return {"result": 1}


@server.tool()
def nothing() -> None:
    pass


@server.tool()
def untyped():
    return [{"id": 1}, {"id": 2}]


@server.tool()
def unfit() -> int:
    return "done"


server.run()

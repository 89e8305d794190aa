"""Stands in for any MCP server. It needs `pip install mcp`."""

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("notes")
notes = {"milk": "done", "taxes": "open", "bike": "done"}


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def list_notes() -> dict[str, str]:
    """Gives the state of each note, by its title."""
    return notes


@server.tool()
def delete_note(title: str) -> None:
    """Deletes a note for good."""
    del notes[title]


server.run()

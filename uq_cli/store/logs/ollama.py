"""Ollama's own responses, from /api/chat and /api/generate."""

from typing import Any

import msgspec

from uq_cli.options import ReadOptions
from uq_cli.store.logs.responses import STREAMED, Response
from uq_cli.store.logs.tokens import BadReply, Reply, Token


class _OllamaMessage(msgspec.Struct, gc=False):
    content: str | None = None


class Ollama(Response):
    FORMAT = "Ollama responses"
    ASK = '"logprobs": true and "top_logprobs": 20'

    response: "Ollama | str | None" = ""  # From /api/generate, it is the reply's text.
    body: "Ollama | str | None" = None
    message: _OllamaMessage | str | None = None
    done: bool | None = None
    logprobs: list[Token] | None = None

    @staticmethod
    def recognises(body: dict[str, Any]) -> bool:
        has_text = isinstance(body.get("message"), dict) or isinstance(body.get("response"), str)
        return has_text and body.keys() >= {"model", "done"}

    def replies(self, options: ReadOptions) -> list[Reply] | None:
        if self.done is None or isinstance(self.response, Ollama):
            return None
        if not self.done:
            raise BadReply(STREAMED)
        text = self.message.content if isinstance(self.message, _OllamaMessage) else self.response
        return [Reply(text or "", self.logprobs)]

"""llama.cpp's own responses, from /completion."""

from typing import Any

from uq_cli.options import ReadOptions
from uq_cli.store.logs.responses import STREAMED, Response
from uq_cli.store.logs.tokens import BadReply, Reply, Token


class _LlamaToken(Token):
    """Early versions lack both fields, and `post_sampling_probs` the second."""

    token: str = ""
    logprob: float | None = None


class LlamaCpp(Response):
    FORMAT = "llama.cpp completions"
    ASK = '"n_probs": 20'

    response: "LlamaCpp | str | None" = ""
    body: "LlamaCpp | str | None" = None
    content: str | None = None
    stop: Any = None
    completion_probabilities: list[_LlamaToken] | None = None

    @staticmethod
    def recognises(body: dict[str, Any]) -> bool:
        marks = {"completion_probabilities", "tokens_predicted"}
        return isinstance(body.get("content"), str) and bool(marks & body.keys())

    def replies(self, options: ReadOptions) -> list[Reply] | None:
        if self.content is None or isinstance(self.response, LlamaCpp):
            return None
        if self.stop is False:
            raise BadReply(STREAMED)
        if (tokens := self.completion_probabilities) and tokens[0].logprob is None:
            raise BadReply(
                "has the probabilities after sampling, which are not the model's. Send the "
                'request without "post_sampling_probs", to a current llama.cpp.'
            )
        return [Reply(self.content, tokens)]

"""Chat completions, completions and Responses in OpenAI's shapes, which other servers write too."""

import itertools
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from uq_cli.options import ReadOptions
from uq_cli.store.logs.responses import STREAMED, Response
from uq_cli.store.logs.tokens import (
    NO_ANSWER,
    REFUSAL,
    Alternative,
    BadReply,
    Listing,
    Reply,
    Token,
    token_of,
)

# The most that the tokens of one prompt's replies may sum to, since servers are not exact.
_ONE_PROMPT = 1.2
_FIRST_TOKENS = 8  # How many tokens of those replies are compared.


class _Logprobs(msgspec.Struct, gc=False):
    content: list[Token] | None = None
    # Completions have these parallel lists instead, except those of llama.cpp.
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


class _Message(msgspec.Struct, gc=False):
    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct, gc=False):
    message: _Message | None = None
    text: str | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    cluster: Any = None


class _Content(msgspec.Struct, gc=False):
    type: str = ""
    text: str = ""
    logprobs: list[Token] | None = None


class _Item(msgspec.Struct, gc=False):
    type: str = ""
    phase: str | None = None
    content: list[_Content] | None = None


class OpenAI(Response):
    FORMAT = "OpenAI-style responses"
    ASK = (
        '"logprobs": true and "top_logprobs": 20 (for completions, "logprobs": 5; for Responses, '
        '"include": ["message.output_text.logprobs"])'
    )

    response: "OpenAI | str | None" = ""
    body: "OpenAI | str | None" = None
    choices: list[_Choice] | None = None
    output: list[_Item] | None = None

    @staticmethod
    def recognises(body: dict[str, Any]) -> bool:
        for key, marks in (("choices", {"message", "delta", "logprobs"}), ("output", {"type"})):
            if isinstance(items := body.get(key), list) and items and isinstance(items[0], dict):
                return bool(marks & items[0].keys()) or items[0].keys() >= {"text", "finish_reason"}
        return False

    def replies(self, options: ReadOptions) -> list[Reply] | None:
        if self.choices is None:
            return None if self.output is None else [_from_output(self.output)]
        replies = [_from_choice(choice, options) for choice in self.choices]
        if len(replies) > 1 and self.choices[0].message is None:
            _check_one_prompt([reply.tokens for reply in replies if reply.tokens])
        return replies


def _check_one_prompt(replies: list[Sequence[Token]]) -> None:
    """A request may list several prompts. Replies to one share a distribution until they part."""
    for tokens in itertools.islice(zip(*replies, strict=False), _FIRST_TOKENS):
        listing = Listing(tokens, np.zeros(len(tokens), np.intp))
        highest: dict[str, float] = {}
        for other, prob in zip(listing.alternatives, listing.probs.tolist(), strict=True):
            highest[other.token] = max(prob, highest.get(other.token, 0))
        if sum(highest.values()) > _ONE_PROMPT:
            raise BadReply(
                "has choices that answer different prompts. Send one prompt per request, or save "
                'each choice as a record of its own: {"choices": [CHOICE]}.'
            )
        if any(token.token != tokens[0].token for token in tokens):
            break


def _from_choice(choice: _Choice, options: ReadOptions) -> Reply:
    message, logprobs = choice.message, choice.logprobs
    if choice.finish_reason == "content_filter" or (message and message.refusal):
        return Reply(failure=REFUSAL)
    tokens = logprobs and (logprobs.content or _from_lists(logprobs, options))
    text = choice.text if message is None else message.content or ""
    if text is None:
        raise BadReply(STREAMED)
    return Reply(text, tokens or None, NO_ANSWER, choice.cluster)


def _from_lists(logprobs: _Logprobs, options: ReadOptions) -> list[Token]:
    texts, values = logprobs.tokens or [], logprobs.token_logprobs or []
    tops = logprobs.top_logprobs or [None] * len(texts)
    if not len(texts) == len(values) == len(tops):
        raise BadReply("has `logprobs` lists of different lengths. Save the response unchanged.")
    if values and values[0] is None and not options.answer_after:
        raise BadReply(
            'repeats its prompt. Send the request without "echo", or give the prompt\'s last words '
            "as --answer-after."
        )
    return [
        token_of(Alternative(text, value), [Alternative(*pair) for pair in (top or {}).items()])
        for text, value, top in zip(texts, values, tops, strict=True)
    ]


def _from_output(output: list[_Item]) -> Reply:
    """The Responses API also lists reasoning, calls to tools and remarks on its progress."""
    messages = [item for item in output if item.type == "message" and item.phase != "commentary"]
    parts = [part for message in messages for part in message.content or ()]
    if any(part.type == "refusal" for part in parts):
        return Reply(failure=REFUSAL)
    texts = [part for part in parts if part.type == "output_text"]
    tokens = [token for part in texts for token in part.logprobs or ()]
    return Reply("".join(part.text for part in texts), tokens)

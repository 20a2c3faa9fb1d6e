"""Gemini's responses. The server writes logprobsResult, and its Python SDK logprobs_result."""

import re
from typing import Any

import msgspec

from uq_cli.options import ReadOptions
from uq_cli.store.logs.responses import Response
from uq_cli.store.logs.tokens import REFUSAL, Alternative, BadReply, Reply, token_of

_SNAKE_KEY = re.compile(rb'"([a-z]+)_([a-z]+)"(?=\s*:)')


class _GeminiToken(msgspec.Struct, rename="camel"):
    token: str | None = None
    log_probability: float | None = None

    def alternative(self) -> Alternative:
        # Protocol buffers may leave out an empty text or a 0.
        return Alternative(self.token or "", self.log_probability or 0.0)


class _Top(msgspec.Struct):
    candidates: list[_GeminiToken] | None = None


class _LogprobsResult(msgspec.Struct, rename="camel"):
    chosen_candidates: list[_GeminiToken] | None = None
    top_candidates: list[_Top] | None = None


class _TextPart(msgspec.Struct):
    text: str | None = None
    thought: bool | None = None


class _Parts(msgspec.Struct):
    parts: list[_TextPart] | None = None


class _Candidate(msgspec.Struct, rename="camel"):
    content: _Parts | None = None
    logprobs_result: _LogprobsResult | None = None
    finish_reason: str | int | None = None

    def reply(self) -> Reply:
        # The others are SAFETY, RECITATION and more. An earlier SDK writes their numbers.
        if self.finish_reason not in (None, "STOP", "MAX_TOKENS", 1, 2):
            return Reply(failure=REFUSAL)
        parts = (self.content and self.content.parts) or []
        logprobs = self.logprobs_result or _LogprobsResult()
        chosen = logprobs.chosen_candidates or []
        tops = logprobs.top_candidates or [_Top()] * len(chosen)
        if len(tops) != len(chosen):
            raise ValueError("the lists of `logprobsResult` differ in length")
        tokens = [
            token_of(token.alternative(), [other.alternative() for other in top.candidates or ()])
            for token, top in zip(chosen, tops, strict=True)
        ]
        return Reply("".join(part.text or "" for part in parts if not part.thought), tokens)


class Gemini(Response):
    FORMAT = "Gemini responses"
    ASK = '"responseLogprobs": true and "logprobs": 20 under "generationConfig"'

    response: "Gemini | str | None" = ""
    body: "Gemini | str | None" = None
    key: Any = None  # The id in a batch file.
    candidates: msgspec.Raw = msgspec.Raw(b"null")
    feedback: Any = msgspec.field(default=None, name="promptFeedback")
    prompt_feedback: Any = None
    server_id: str | None = msgspec.field(default=None, name="responseId")
    response_id: str | None = None

    @staticmethod
    def recognises(body: dict[str, Any]) -> bool:
        marks = {"logprobsResult", "logprobs_result", "finishReason", "finish_reason"}
        first = items[0] if isinstance(items := body.get("candidates"), list) and items else None
        is_blocked = body.get("promptFeedback") or body.get("prompt_feedback")
        return bool(is_blocked or (isinstance(first, dict) and marks & first.keys()))

    @staticmethod
    def is_batch(record: dict[str, Any]) -> bool:
        """Google's own batch files have `key`, and those of Vertex AI `processed_time`."""
        return bool(record.keys() & {"key", "processed_time"}) or Response.is_batch(record)

    def name(self) -> str | int | None:
        if self.custom_id is None and isinstance(self.key, str | int):
            return self.key
        name = super().name()
        return (self.server_id or self.response_id) if name is None else name

    def replies(self, options: ReadOptions) -> list[Reply] | None:
        camel = _SNAKE_KEY.sub(lambda key: b'"%b%b"' % (key[1], key[2].title()), self.candidates)
        try:
            candidates = msgspec.json.decode(camel, type=list[_Candidate] | None, strict=False)
            if candidates:
                return [candidate.reply() for candidate in candidates]
        except (msgspec.DecodeError, ValueError) as error:
            raise BadReply(
                f"has `candidates` of another shape ({error}). Save the response unchanged."
            ) from error
        return [Reply(failure=REFUSAL)] if self.feedback or self.prompt_feedback else None

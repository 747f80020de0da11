"""Translates broadcasts into the languages that their viewers choose.

Each language is translated once for the whole server. A front end with viewers tells the others which language they
want, and the front end that has the speaker, or had the speaker last, translates and sends the result to all.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from whisper_live.enrich.translation import MAX_WAIT_S, translate_text
from whisper_live.enrich.translators import Translator
from whisper_live.errors import ModelError
from whisper_live.protocols.fields import Message
from whisper_live.server.broadcast.broadcasts import KEEPALIVE_S, Broadcast, Broadcasts, TranslatedCaptions, trimmed

logger = logging.getLogger(__name__)

MAX_LANGUAGES = 8
"""At one time for one broadcast. Viewers need no key, so this bounds what they can make the translator do."""
_BACKLOG_FINALS = 5
"""How many of the kept finals are translated when a language is chosen while the speaker is live."""
_WANTED_FOR_S = 3 * KEEPALIVE_S
"""How long a language is still translated after a viewer last wanted it."""


class BroadcastTranslator:
    """Call `apply` with the messages that other front ends give to `publish`."""

    def __init__(self, broadcasts: Broadcasts, translator: Translator, publish: Callable[[Message], None]) -> None:
        self._broadcasts = broadcasts
        self._translator = translator
        self._publish = publish
        broadcasts.on_update = self._start_translating

    @staticmethod
    def has_room(broadcast: Broadcast, language: str) -> bool:
        return len({language, *(code for code, one in broadcast.translations.items() if one.wanted)}) <= MAX_LANGUAGES

    async def events(self, id: str, broadcast: Broadcast, language: str, last_id: int) -> AsyncIterator[bytes]:
        """Yield one viewer's events in a language, and keep that language wanted for as long as the viewer reads."""
        translated = broadcast.translated(language)
        async for piece in translated.events(last_id):
            if translated.wanted_until_s - time.monotonic() < _WANTED_FOR_S - KEEPALIVE_S / 2:
                self._send({"translation": id, "language": language, "last_id": last_id})
            yield piece

    def apply(self, message: dict[str, Any]) -> None:
        """Take a language's translated `finals`. Without them, the message asks for those after `last_id`."""
        id = message.get("translation", "")
        if not (broadcast := self._broadcasts.by_id.get(id)):
            return
        translated = broadcast.translated(message["language"])
        if "finals" in message:
            translated.apply({"state": broadcast.state, "finals": message["finals"]})
            return
        if not translated.wanted and broadcast.state == "live" and len(broadcast.finals) > _BACKLOG_FINALS:
            # A newcomer should not wait for old text, but a viewer who is back from an outage must miss none.
            backlog_id = broadcast.finals[-_BACKLOG_FINALS - 1][0]
            translated.skipped_until_id = min(message["last_id"] or backlog_id, backlog_id)
        translated.wanted_until_s = time.monotonic() + _WANTED_FOR_S
        if broadcast.speaker_is_here and translated.finals:  # The front end that asks may have just started.
            self._publish(message | {"finals": translated.finals})
        self._start_translating(id, broadcast)

    def _send(self, message: Message) -> None:
        self.apply(message)
        self._publish(message)

    def _start_translating(self, id: str, broadcast: Broadcast) -> None:
        for language, translated in broadcast.translations.items():
            if _next_final(broadcast, translated) and (translated.task is None or translated.task.done()):
                translated.task = asyncio.create_task(self._translate(id, broadcast, language))

    async def _translate(self, id: str, broadcast: Broadcast, language: str) -> None:
        translated = broadcast.translations[language]
        while (final := _next_final(broadcast, translated)) and self._broadcasts.by_id.get(id) is broadcast:
            event_id, fields = final
            try:
                async with asyncio.timeout(MAX_WAIT_S):
                    text = await translate_text(self._translator, fields["text"], fields.get("language", ""), language)
                fields = fields | {"text": text, "language": language}
            except (ModelError, TimeoutError) as error:
                # The viewers get the original, which is better than a gap. Its `language` tells them so.
                logger.warning("A broadcast's segment is not translated: %s", str(error) or "it took too long")
            if broadcast.state != "revoked":
                finals = trimmed([*translated.finals, (event_id, fields)])
                self._send({"translation": id, "language": language, "finals": finals})


def _next_final(broadcast: Broadcast, translated: TranslatedCaptions) -> tuple[int, Message] | None:
    """Return the first final that this front end has yet to translate."""
    if not (broadcast.speaker_is_here and translated.wanted):
        return None
    done_id = max(translated.skipped_until_id, translated.finals[-1][0] if translated.finals else 0)
    return next((final for final in broadcast.finals if final[0] > done_id), None)

import asyncio

import pytest

from whisper_live.errors import BusyError
from whisper_live.runtime.link import LocalLink, SocketLink
from whisper_live.server.coordinator import Admit, Coordinator, Granted, ToCoordinator
from whisper_live.server.settings import ServerSettings


async def test_a_client_is_refused_even_while_another_front_end_is_not_yet_connected():
    coordinator = Coordinator(ServerSettings(max_clients=1))
    link = LocalLink.to(coordinator.attach)
    coordinator.attach(SocketLink(ToCoordinator))
    await link.ask(Admit(1, None, None), Granted)
    with pytest.raises(BusyError, match="limit of 1 clients"):
        await asyncio.wait_for(link.ask(Admit(1, None, None), Granted), 10)

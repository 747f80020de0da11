"""Record a release's public surface (docs/api.md) in surface.json, which test_surface.py holds later code to.

Run it from a checkout of the release, so that the release is what gets imported:

    cd RELEASE && PYTHONPATH=. python PATH/TO/tests/release/record_surface.py

The surface is a set of named facts, such as a flag's default or the type of a message's key. Later code may add
facts, but must keep every recorded one. Record again only for a new release.
"""

import json
from pathlib import Path

from surface_python import COMMANDS, command_facts, python_facts
from surface_server import server_facts

if __name__ == "__main__":
    commands = {
        f"command {program}": command_facts(program) for program in (*COMMANDS, "run_server.py", "run_client.py")
    }
    areas = commands | {"python": python_facts()} | {f"server {name}": facts for name, facts in server_facts().items()}
    lines = {
        area: [f"  {json.dumps(name)}: {json.dumps(facts[name])}" for name in sorted(facts)]
        for area, facts in areas.items()
    }
    blocks = [f'"{area}": {{\n' + ",\n".join(facts) + "\n}" for area, facts in lines.items()]
    Path(__file__).with_name("surface.json").write_text("{\n" + ",\n".join(blocks) + "\n}\n")

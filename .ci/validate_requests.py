"""Validates requests for VMs, disks or images against Microsoft's JSON Schema for Compute.

Usage: validate_requests.py SCHEMA_DIR API_VERSION virtualMachines|disks|images < requests.json

The input maps a label to a request body. Each problem is printed, and makes the exit status 1.
"""

import json
import sys
from pathlib import Path
from typing import Any

from jsonschema import Draft4Validator
from referencing import Registry
from referencing.jsonschema import DRAFT4

BASE = "https://schema.management.azure.com/schemas/"
# Where the schema defines each member that a request may have. None is for one that is not checked.
MEMBERS: dict[str, dict[str, str | None]] = {
    "virtualMachines": {
        "properties": "definitions/VirtualMachineProperties",
        "identity": "definitions/VirtualMachineIdentity",
        **dict.fromkeys(["location", "plan", "tags", "zones"]),
    },
    "images": {"properties": "definitions/ImageProperties", "location": None, "tags": None},
    "disks": {
        member: f"resourceDefinitions/disks/properties/{member}"
        for member in ["location", "properties", "sku", "tags", "zones"]
    },
}


def load(path: Path) -> Any:
    """The schema admits unknown members, so that a misspelt one would pass. This copy does not."""
    schema = json.loads(path.read_text(encoding="utf-8-sig"))
    for definition in schema["definitions"].values():
        if "properties" in definition:
            definition.setdefault("additionalProperties", False)
    # Its list of sizes is no longer updated, as its own description says, and has no DC size.
    if hardware := schema["definitions"].get("HardwareProfile"):
        hardware["properties"]["vmSize"] = {"type": "string"}
    return schema


def main(directory: Path, version: str, kind: str) -> int:
    schema = f"{BASE}{version}/Microsoft.Compute.json#/"
    registry: Registry[Any] = Registry().with_resources(
        (BASE + path.relative_to(directory).as_posix(), DRAFT4.create_resource(load(path)))
        for path in directory.rglob("*.json")
    )
    problems = 0
    for label, body in json.load(sys.stdin).items():
        for member in body:
            if member not in MEMBERS[kind]:
                print(f"{label}: {member}: there is no such member")
                problems += 1
            if not (definition := MEMBERS[kind].get(member)):
                continue
            validator = Draft4Validator({"$ref": schema + definition}, registry=registry)
            for error in validator.iter_errors(body[member]):
                print(f"{label}: {member}{error.json_path[1:]}: {error.message}")
                problems += 1
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2], sys.argv[3]))

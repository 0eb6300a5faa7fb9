"""RFC 4752's client on MIT's GSS-API. Each line in is a challenge and each line out its response, in hex."""

import sys

import gssapi

service, *options = sys.argv[1:]
flags = [gssapi.RequirementFlag.integrity, gssapi.RequirementFlag.out_of_sequence_detection]
if "one-way" not in options:
    flags.append(gssapi.RequirementFlag.mutual_authentication)
target = gssapi.Name(f"{service}@localhost", gssapi.NameType.hostbased_service)
context = gssapi.SecurityContext(name=target, mech=gssapi.MechType.kerberos, flags=flags, usage="initiate")

for line in sys.stdin:
    challenge = bytes.fromhex(line)
    if context.complete:
        assert context.unwrap(challenge).message == b"\1\0\0\0"
        response = context.wrap(b"\1\0\0\0", encrypt=False).message
    else:
        response = context.step(challenge or None) or b""
    print(response.hex(), flush=True)

"""What a client and one of its processes say to each other.

Other users can connect to a process's port, and could listen on it first. So each side proves that it has the pool's
key before the other unpickles anything: the client sends a challenge, the process answers with its own challenge and
its proof, and the client sends its proof. Frames follow.

A process has one batch of calls at a time, and answers each call as soon as it can. It keeps the answers until the
next batch comes. After a broken connection the client sends the batch again with the number of answers that it has,
and gets the rest, so no call runs twice.
"""

import hmac
import struct

KEY_VARIABLE = "ALLOT_POOL_KEY"
PORT_NAME = "calls"
CHALLENGE_BYTES = 32
PROOF_BYTES = 32
# A batch is meant to take less. What has not started by then goes back, since another process may be idle.
HAND_BACK_SECONDS = 0.1

# The frame's kind, the call's position in its batch, the seconds that it took, and the length of what follows.
HEADER = struct.Struct("!BIfQ")

# From the client. A pickled dict of the arguments of `surroundings.set_up`.
SETUP = 1
# A pickled tuple: the batch's number, how many of its answers have arrived, and its pickled functions and arguments.
BATCH = 2
EXIT = 3

# From the process. What the call has returned.
RESULT = 4
# A pickled tuple: the traceback as text, its last line, and the pickled exception or None.
ERROR = 5
# The call has not started and will not, because those before it take long.
HANDED_BACK = 6


def proof(key: str, side: str, app_id: str, attempt: int, challenges: bytes) -> bytes:
    """It holds for one process only, so it cannot be got from another of the same pool."""
    return hmac.digest(key.encode(), f"{side} {app_id} {attempt} ".encode() + challenges, "sha256")


def frame(kind: int, payload: bytes = b"", position: int = 0, seconds: float = 0) -> bytes:
    return HEADER.pack(kind, position, seconds, len(payload)) + payload

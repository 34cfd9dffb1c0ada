"""Gives a new file the access permissions of the file that it replaces.

With a POSIX ACL, the group bits of the mode are the ACL's mask. Copying only the mode would grant
the mask to the owning group, and would activate the entries inherited from a default ACL.
"""

import errno
import os
import stat
import struct
import sys
from contextlib import suppress
from pathlib import Path

# Linux stores an ACL as a version, then sorted (tag, permissions, id) entries:
# see include/uapi/linux/posix_acl_xattr.h.
_ACL_ATTRIBUTE = "system.posix_acl_access"
_ACL_HEADER = struct.pack("<I", 2)
_ACL_ENTRY = struct.Struct("<HHI")
_NO_ID = 0xFFFF_FFFF
_NAMED_USER, _NAMED_GROUP = 0x02, 0x08
_OWNER, _GROUP, _MASK, _OTHER = ((tag, _NO_ID) for tag in (0x01, 0x04, 0x10, 0x20))
# Access control attributes that are copied as opaque bytes.
_OPAQUE_ATTRIBUTES = ("system.nfs4_acl", "security.selinux")

# Maps (tag, user or group id) to rwx bits.
Acl = dict[tuple[int, int], int]


def copy_permissions(source: Path, destination: Path) -> None:
    """Copy the owner, group, mode and ACL, as far as this user and this file system allow."""
    source_status = source.stat()
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(destination, -1, source_status.st_gid)
        with suppress(OSError):
            os.chown(destination, source_status.st_uid, -1)
    acl = _read_acl(source, source_status.st_mode)
    acl = _transfer_ownership(acl, source_status, destination.stat())
    # Without ACL support this mode is final, so it has the group's effective bits, not the mask.
    group_bits = acl[_GROUP] & acl.get(_MASK, 0o7)
    with suppress(PermissionError):
        destination.chmod(stat.S_IMODE(source_status.st_mode) & ~stat.S_IRWXG | group_bits << 3)
    if sys.platform == "linux":
        with suppress(OSError):
            # An ACL of only the three mode entries removes an inherited ACL.
            os.setxattr(destination, _ACL_ATTRIBUTE, _serialize_acl(acl))
        for attribute in _OPAQUE_ATTRIBUTES:
            with suppress(OSError):
                os.setxattr(destination, attribute, os.getxattr(source, attribute))


def _read_acl(path: Path, mode: int) -> Acl:
    """Return the file's ACL, or the one equivalent to `mode` if it has none."""
    if sys.platform == "linux":
        try:
            data = os.getxattr(path, _ACL_ATTRIBUTE).removeprefix(_ACL_HEADER)
            return {(tag, entry_id): bits for tag, bits, entry_id in _ACL_ENTRY.iter_unpack(data)}
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.ENOTSUP):
                raise
    return {_OWNER: mode >> 6 & 0o7, _GROUP: mode >> 3 & 0o7, _OTHER: mode & 0o7}


def _serialize_acl(acl: Acl) -> bytes:
    entries = sorted(acl.items())
    return _ACL_HEADER + b"".join(_ACL_ENTRY.pack(key[0], bits, key[1]) for key, bits in entries)


def _transfer_ownership(acl: Acl, old: os.stat_result, new: os.stat_result) -> Acl:
    """Keep the access of an owner or group that `chown` could not restore, as a named entry."""
    if (old.st_uid, old.st_gid) == (new.st_uid, new.st_gid):
        return acl
    mask = acl.get(_MASK, 0o7)
    result = {key: bits if key in (_OWNER, _OTHER) else bits & mask for key, bits in acl.items()}
    if old.st_uid != new.st_uid:
        result[_NAMED_USER, old.st_uid] = result[_OWNER]
    if old.st_gid != new.st_gid:
        old_group = _NAMED_GROUP, old.st_gid
        result[old_group] = result.get(old_group, 0) | result[_GROUP]
        result[_GROUP] &= result[_OTHER]  # The new group gets no more than any other user had.
    result[_MASK] = 0
    for key in result.keys() - {_OWNER, _OTHER, _MASK}:
        result[_MASK] |= result[key]
    return result

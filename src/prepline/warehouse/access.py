"""Giving a file the warehouse's own permissions."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

_ACL = "system.posix_acl_access"


def copy_access(source: Path, target: Path) -> bool:
    """Copy the group and the mode, and where allowed the owner and the ACL. False if the group was refused."""
    wanted, found = source.stat(), target.stat()
    if wanted.st_gid != found.st_gid:
        with suppress(OSError):
            os.chown(target, -1, wanted.st_gid)
    mode, same_group = stat.S_IMODE(wanted.st_mode), target.stat().st_gid == wanted.st_gid
    if sys.platform == "linux" and same_group:
        _copy_attributes(source, target)
    # Another group may do no more than everyone.
    target.chmod(mode if same_group else mode & ~0o070 | (mode & 0o007) << 3)
    if wanted.st_uid != found.st_uid:
        with suppress(OSError):
            os.chown(target, wanted.st_uid, -1)
    return same_group


def _copy_attributes(source: Path, target: Path) -> None:
    with suppress(OSError):
        attributes = os.listxattr(source)
        for attribute in attributes:
            with suppress(OSError):
                os.setxattr(target, attribute, os.getxattr(source, attribute))
        # A new file takes its folder's default ACL, which the warehouse may not have.
        if _ACL not in attributes:
            os.removexattr(target, _ACL)

"""Changing a directory, as its administrator would."""

from typing import Any

import ldap3


class Editor:
    def __init__(self, url: str, user: str, password: str) -> None:
        server = ldap3.Server(url, get_info=ldap3.NONE)
        self._connection = ldap3.Connection(
            server, user, password, auto_bind=True, raise_exceptions=True, auto_referrals=False, check_names=False
        )

    def add(self, dn: str, classes: str | list[str], **attributes: Any) -> str:
        self._connection.add(dn, classes, attributes)
        return dn

    def set(self, dn: str, **attributes: Any) -> None:
        self._connection.modify(dn, {name: (ldap3.MODIFY_REPLACE, value) for name, value in attributes.items()})

    def get(self, dn: str, attribute: str) -> bytes:
        self._connection.search(dn, "(objectClass=*)", ldap3.BASE, attributes=[attribute])
        return bytes(self._connection.response[0]["raw_attributes"][attribute][0])

    def join(self, group: str, member: str) -> None:
        self._connection.modify(group, {"member": (ldap3.MODIFY_ADD, [member])})

    def leave(self, group: str, member: str) -> None:
        self._connection.modify(group, {"member": (ldap3.MODIFY_DELETE, [member])})

    def delete(self, dn: str) -> None:
        self._connection.delete(dn)

"""Sends email. It blocks, so call it in a thread."""

import re
import smtplib
import ssl
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from minga.logs import log
from minga.settings import Mail

TIME_LIMIT = 30
_PORTS = {"starttls": 587, "tls": 465, "none": 25}


def send(mail: Mail, to: str, subject: str, body: str) -> None:
    """A failure is only logged, as whoever asked must not learn that the address has an account."""
    try:
        message, (user, _, domain) = EmailMessage(), to.rpartition("@")
        message["From"], message["To"] = mail.sender, Address(username=user, domain=domain)
        message["Subject"], message["Date"] = subject, formatdate(usegmt=True)
        message["Message-ID"] = make_msgid(domain=mail.host)
        message.set_content(body)
        with _connect(mail) as server:
            if mail.security == "starttls":
                server.starttls(context=ssl.create_default_context())
            if mail.user:
                server.login(mail.user, mail.password.get_secret_value())
            server.send_message(message)
    except (OSError, ValueError) as error:
        cause = re.sub(r"\S*@\S*", "(an address)", f"{type(error).__name__}: {error}")[:300]
        log.error("an email was not sent; check [mail] in minga.toml", cause=cause)


def _connect(mail: Mail) -> smtplib.SMTP:
    address = mail.host, mail.port or _PORTS[mail.security]
    if mail.security == "tls":
        return smtplib.SMTP_SSL(*address, timeout=TIME_LIMIT, context=ssl.create_default_context())
    return smtplib.SMTP(*address, timeout=TIME_LIMIT)

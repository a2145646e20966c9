"""Drives an FTP server with ftplib. Arguments: host, port, password, true for TLS, step."""

import ftplib
import os
import sys

host, port, password, secure, step = sys.argv[1:]
ftp = ftplib.FTP_TLS() if secure == "true" else ftplib.FTP()
ftp.connect(host, int(port))
ftp.login("haul", password)
if secure == "true":
    ftp.prot_p()


def fetch(remote, local):
    os.mkdir(local)
    for name, facts in list(ftp.mlsd(remote, ["type", "size"])):
        if facts["type"] == "dir":
            fetch(f"{remote}/{name}", f"{local}/{name}")
        else:
            with open(f"{local}/{name}", "wb") as file:
                ftp.retrbinary(f"RETR {remote}/{name}", file.write)


def mirror():
    for directory, _, names in os.walk("tree"):
        ftp.mkd(directory)
        for name in names:
            with open(f"{directory}/{name}", "rb") as file:
                ftp.storbinary(f"STOR {directory}/{name}", file)
    ftp.set_pasv(False)
    fetch("tree", "got")


def listing():
    print(*ftp.nlst("tree/sub"), sep="\n")
    ftp.dir("tree/sub")


def resume_download():
    with open("part", "ab") as file:
        ftp.retrbinary("RETR tree/big", file.write, rest=file.tell())


def resume_upload():
    with open("tree/big", "rb") as file:
        ftp.storbinary("STOR part", file, rest=file.seek(ftp.size("part")))


def abort():
    """Without TLS, ftplib sends ABOR as urgent data."""
    ftp.voidcmd("TYPE I")
    with ftp.transfercmd("STOR tree/big") as data:
        data.sendall(b"only a part")
        print(ftp.abort())
        print(ftp.getresp())


steps = [mirror, listing, resume_download, resume_upload, abort]
{s.__name__: s for s in steps}[step]()
ftp.quit()

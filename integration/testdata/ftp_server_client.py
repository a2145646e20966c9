"""Drives an FTP server with ftplib. Arguments: host, port, password, true for TLS, step."""

import ftplib
import os
import sys


class ResumingFTP(ftplib.FTP_TLS):
    """FTP_TLS itself does not resume the TLS session on data connections."""

    def ntransfercmd(self, cmd, rest=None):
        data, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        return self.context.wrap_socket(data, server_hostname=self.host, session=self.sock.session), size


host, port, password, secure, step = sys.argv[1:]
if secure != "true":
    ftp = ftplib.FTP()
else:
    ftp = ftplib.FTP_TLS() if step == "upload_unresumed" else ResumingFTP()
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


def upload_unresumed():
    with open("tree/big", "rb") as file:
        try:
            print(ftp.storbinary("STOR big", file))
        except ftplib.Error as refusal:
            print(refusal)


steps = [mirror, listing, resume_download, resume_upload, abort, upload_unresumed]
{s.__name__: s for s in steps}[step]()
ftp.quit()

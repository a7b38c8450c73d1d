"""Finds Java, Redis and Kafka's jars, and installs what is missing into the user's cache."""

import asyncio
import os
import re
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from eddyrec.display import err
from eddyrec.errors import UnavailableError

KAFKA_VERSION = "4.4.0"
_LOG4J_VERSION = "2.25.4"
_ARTIFACTS = (
    ("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
    ("org.apache.logging.log4j", "log4j-slf4j-impl", _LOG4J_VERSION),
    ("org.apache.logging.log4j", "log4j-core", _LOG4J_VERSION),
)
# program -> (argument that prints its version, the oldest version that works, conda-forge package)
_PROGRAMS = {
    "java": ("-version", (17,), "openjdk 21.*"),
    "mvn": ("--version", (3, 6), "maven 3.9.*"),
    "redis-server": ("--version", (6, 2), "redis-server >=7.2"),
}
_TRUST_STORE = """
class Trust {
    public static void main(String[] bundle) throws Exception {
        var store = java.security.KeyStore.getInstance("JKS");
        store.load(null, null);
        var reader = java.security.cert.CertificateFactory.getInstance("X.509");
        for (var one : reader.generateCertificates(new java.io.FileInputStream(bundle[0])))
            store.setCertificateEntry("ca" + store.size(), one);
        store.store(new java.io.FileOutputStream("trust.jks"), "public".toCharArray());
    }
}
"""


def cache() -> Path:
    return user_cache_path("eddyrec", ensure_exists=True)


def program(name: str) -> Path:
    """The program from PATH if it is there and new enough, else from conda-forge."""
    flag, oldest, package = _PROGRAMS[name]
    if (found := shutil.which(name)) and _version(found, flag) >= oldest:
        return Path(found)
    prefix = cache() / name
    with FileLock(f"{prefix}.lock"):
        if not (done := prefix / "installed").exists():
            err.print(f"No {name} {'.'.join(map(str, oldest))}+ on PATH. Installing it from conda-forge into {prefix}.")
            _install(package, prefix)
            done.touch()
    return prefix / "bin" / name


def kafka_jars() -> Path:
    """The folder with Kafka and all that it needs, as Maven resolves them."""
    folder = cache() / f"kafka-{KAFKA_VERSION}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            java, maven = program("java"), program("mvn")
            err.print(f"Fetching Apache Kafka {KAFKA_VERSION} (45 MB) with Maven into {folder}.")
            with tempfile.TemporaryDirectory(dir=cache()) as work:
                _resolve(java, maven, Path(work))
                Path(work, "jars").rename(folder)
    return folder


def _version(path: str, flag: str) -> tuple[int, ...]:
    answer = subprocess.run([path, flag], capture_output=True, text=True, errors="replace", check=False)
    found = re.search(r'(?:version "|v=|Maven )(\d+(?:\.\d+)*)', answer.stdout + answer.stderr)
    return tuple(map(int, found[1].split("."))) if found and not answer.returncode else ()


def _install(package: str, prefix: Path) -> None:
    import rattler

    async def install() -> None:
        with err.status("Reading conda-forge's index"):
            records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
        if package.startswith("maven"):  # it would bring a second Java
            records = [record for record in records if record.name.normalized == "maven"]
        err.print(f"Downloading {sum(record.size or 0 for record in records) / 1e6:.0f} MB.")
        await rattler.install(records, prefix, execute_link_scripts=False, show_progress=err.is_terminal)

    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class
        raise UnavailableError(
            f"Could not install {package} from conda-forge: {error}. Put it on PATH instead."
        ) from error


def _resolve(java: Path, maven: Path, work: Path) -> None:
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version></dependency>"
        for group, name, version in _ARTIFACTS
    )
    (work / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>eddyrec</groupId><artifactId>kafka</artifactId>"
        f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
    )
    command = [str(maven), "-B", "dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=jars"]
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"}
    environment["PATH"] = f"{java.parent}{os.pathsep}{environment.get('PATH', '')}"
    if java.is_relative_to(cache()) and (authorities := ssl.get_default_verify_paths().cafile):
        # Our own Java does not know the certificates that this machine trusts, such as a company proxy's.
        (work / "Trust.java").write_text(_TRUST_STORE)
        if not subprocess.run([java, "Trust.java", authorities], cwd=work, capture_output=True, check=False).returncode:
            environment["MAVEN_OPTS"] = f"-Djavax.net.ssl.trustStore=trust.jks {environment.get('MAVEN_OPTS', '')}"
    errors, fetched = [], 0
    with (
        err.status("Starting Maven") as status,
        subprocess.Popen(
            command, cwd=work, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as run,
    ):
        for line in run.stdout or ():
            fetched += "Downloaded from" in line
            status.update(f"Maven has fetched {fetched} files")
            if not line.startswith(("[INFO]", "[WARNING]")):
                errors.append(line.strip())
    if run.returncode:
        raise UnavailableError(f"Maven could not fetch Kafka. {' '.join(errors[:2]):.800}")

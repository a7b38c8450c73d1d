FROM python:3.11.13-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/var/cache/eddyrec
WORKDIR /src

# The libraries are several GB, mostly torch with CUDA, so they get a layer that outlives changes to the code.
COPY pyproject.toml ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
      > requirements.txt \
 && pip install --requirement requirements.txt

COPY README.md LICENSE ./
COPY eddyrec eddyrec
RUN pip install --no-deps . \
 && useradd --uid 10001 --create-home eddyrec \
 && install --directory --owner eddyrec "$NUMBA_CACHE_DIR"

USER 10001
WORKDIR /home/eddyrec
EXPOSE 8420
ENTRYPOINT ["eddyrec"]
CMD ["--help"]

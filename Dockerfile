FROM python:3.14-slim AS build
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
RUN python -m pip install --no-cache-dir uv==0.14.1 && python -m venv --without-pip /opt/warmloop
WORKDIR /src

# pyproject.toml chooses the packages, and the lock file gives their versions and hashes.
# py-rattler only downloads the stores for `warmloop dev`.
COPY pyproject.toml requirements.lock ./
RUN uv pip install --python /opt/warmloop --require-hashes --only-binary :all: \
        --requirements pyproject.toml --extra bedrock --constraints requirements.lock \
    && uv pip uninstall --python /opt/warmloop py-rattler

COPY . .
RUN uv pip install --python /opt/warmloop --no-deps .


FROM python:3.14-slim
COPY --from=build /opt/warmloop /opt/warmloop
ENV PATH=/opt/warmloop/bin:$PATH PYTHONUNBUFFERED=1
# The base image has no bytecode, and a read-only container could not keep any.
RUN python -m compileall -q -x site-packages /usr/local/lib/python3.14 \
    && useradd --uid 10001 --user-group --no-create-home warmloop
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["warmloop"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]

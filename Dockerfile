# Debian rather than Alpine: google-re2 and the CEL library have no wheels for musl.
ARG BASE=python:3.11-slim

FROM $BASE AS build
WORKDIR /build
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY policy policy
COPY proxy proxy
RUN python -m venv --without-pip /opt/callgate \
 && python -m pip --python /opt/callgate/bin/python install --no-cache-dir --only-binary :all: \
    --constraint constraints.txt '.[aws,postgres,otel]'

FROM $BASE
COPY --from=build /opt/callgate /opt/callgate
RUN install -d -m 700 -o 10001 -g 10001 /var/lib/callgate
USER 10001:10001
ENV PATH=/opt/callgate/bin:$PATH CALLGATE_STATE_DIR=/var/lib/callgate CALLGATE_HOST=0.0.0.0
EXPOSE 8787 8788
ENTRYPOINT ["callgate"]
CMD ["serve"]

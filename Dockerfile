FROM python:3.14-slim

COPY pyproject.toml constraints.txt README.md /source/
COPY server /source/server
COPY migrations /source/migrations
COPY templates /source/templates
COPY examples /source/examples
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && useradd --create-home minga \
    && install --directory --owner minga /project

USER minga
WORKDIR /project
EXPOSE 8000
ENTRYPOINT ["minga"]
CMD ["up"]

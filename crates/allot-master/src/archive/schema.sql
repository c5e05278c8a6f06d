-- Format 1 of the archive. `proto/allot/store/v1/archive.proto` describes the records. Times are milliseconds since 1970.
-- `origin` and `sequence` say which run of a master first wrote a row, and as which of its rows.
-- `checksum` is the CRC-32 of the column after it.

CREATE TABLE applications (
    number INTEGER PRIMARY KEY,
    origin INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    id TEXT NOT NULL,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    state INTEGER NOT NULL,
    submitted INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    key_hash INTEGER,
    checksum INTEGER NOT NULL,
    record BLOB NOT NULL
);
-- Each of these three has every column that its selections need, so that they read no row.
CREATE INDEX by_state ON applications (state, ended, number, submitted);
CREATE INDEX by_user ON applications (user, state, ended, number, submitted);
CREATE INDEX by_name ON applications (name, state, ended, number, submitted, user);
CREATE INDEX by_key ON applications (key_hash) WHERE key_hash IS NOT NULL;
CREATE INDEX applications_by_origin ON applications (origin, sequence);

CREATE TABLE outputs (
    number INTEGER NOT NULL,
    executor INTEGER NOT NULL,
    origin INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    stored INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    output BLOB NOT NULL,
    UNIQUE (number, executor)
);
CREATE INDEX outputs_by_age ON outputs (stored);
CREATE INDEX outputs_by_origin ON outputs (origin, sequence);

-- The lines and environments of work that can be run again.
CREATE TABLE blobs (digest BLOB PRIMARY KEY NOT NULL, data BLOB NOT NULL);
CREATE TABLE blob_uses (number INTEGER NOT NULL, digest BLOB NOT NULL, ended INTEGER NOT NULL, UNIQUE (number, digest));
CREATE INDEX by_digest ON blob_uses (digest);
CREATE INDEX blob_uses_by_age ON blob_uses (ended);

-- Up to where this archive has had all of each origin's rows. They stay when rows are deleted, so none comes back.
CREATE TABLE marks (origin INTEGER PRIMARY KEY, sequence INTEGER NOT NULL);

-- One row. `bulk_bytes` is what outputs and blobs take, and `longest` the most from a submission to its end.
CREATE TABLE summary (bulk_bytes INTEGER NOT NULL, longest INTEGER NOT NULL);
INSERT INTO summary VALUES (0, 0);
CREATE TABLE counts (state INTEGER PRIMARY KEY, count INTEGER NOT NULL);

CREATE TRIGGER application_added AFTER INSERT ON applications BEGIN
    INSERT INTO counts VALUES (new.state, 1) ON CONFLICT (state) DO UPDATE SET count = count + 1;
    UPDATE summary SET longest = new.ended - new.submitted WHERE longest < new.ended - new.submitted;
END;
CREATE TRIGGER application_deleted AFTER DELETE ON applications BEGIN
    UPDATE counts SET count = count - 1 WHERE state = old.state;
    DELETE FROM outputs WHERE number = old.number;
    DELETE FROM blob_uses WHERE number = old.number;
END;
CREATE TRIGGER blob_use_deleted AFTER DELETE ON blob_uses BEGIN
    DELETE FROM blobs WHERE digest = old.digest AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE digest = old.digest);
END;
CREATE TRIGGER output_added AFTER INSERT ON outputs BEGIN
    UPDATE summary SET bulk_bytes = bulk_bytes + length(new.output);
END;
CREATE TRIGGER output_deleted AFTER DELETE ON outputs BEGIN
    UPDATE summary SET bulk_bytes = bulk_bytes - length(old.output);
END;
CREATE TRIGGER blob_added AFTER INSERT ON blobs BEGIN
    UPDATE summary SET bulk_bytes = bulk_bytes + length(new.data);
END;
CREATE TRIGGER blob_deleted AFTER DELETE ON blobs BEGIN
    UPDATE summary SET bulk_bytes = bulk_bytes - length(old.data);
END;

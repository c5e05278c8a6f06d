-- Format 1 of the archive. `proto/allot/store/v1/archive.proto` describes the records. Times are milliseconds since 1970.
-- `position` is the order of arrival, `source` is the id of the archive that a row was copied from or else 0, and
-- `checksum` is the CRC-32 of the column after it.

CREATE TABLE applications (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    source INTEGER NOT NULL,
    number INTEGER NOT NULL UNIQUE,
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

CREATE TABLE outputs (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    source INTEGER NOT NULL,
    number INTEGER NOT NULL,
    executor INTEGER NOT NULL,
    stored INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    output BLOB NOT NULL,
    UNIQUE (number, executor)
);

-- The lines and environments of jobs that can be run again.
CREATE TABLE blobs (digest BLOB PRIMARY KEY NOT NULL, data BLOB NOT NULL);
CREATE TABLE blob_uses (number INTEGER NOT NULL, digest BLOB NOT NULL, ended INTEGER NOT NULL, UNIQUE (number, digest));
CREATE INDEX by_digest ON blob_uses (digest);

-- How far this archive has read another, and how far that has been sent this one.
CREATE TABLE peers (
    id INTEGER PRIMARY KEY,
    read_applications INTEGER NOT NULL,
    read_outputs INTEGER NOT NULL,
    sent_applications INTEGER NOT NULL,
    sent_outputs INTEGER NOT NULL
);

-- One row. `bulk_bytes` is what outputs and blobs take, and `longest` the most from a submission to its end.
CREATE TABLE summary (id INTEGER NOT NULL, bulk_bytes INTEGER NOT NULL, longest INTEGER NOT NULL);
INSERT INTO summary VALUES (random() | 1, 0, 0);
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

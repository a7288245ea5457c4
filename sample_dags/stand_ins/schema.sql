CREATE TABLE video_stats (
    day date,
    video_id text,
    title text NOT NULL,
    views bigint NOT NULL,
    PRIMARY KEY (day, video_id)
);

CREATE TABLE daily_views (
    day date NOT NULL,
    views bigint NOT NULL
);

CREATE TABLE IF NOT EXISTS users (org text, id bigint, name text NOT NULL, role text NOT NULL, PRIMARY KEY (org, id));
CREATE TABLE IF NOT EXISTS settings (org text, name text, value text NOT NULL, PRIMARY KEY (org, name));
CREATE TABLE IF NOT EXISTS articles (id bigint PRIMARY KEY, title text NOT NULL, views bigint NOT NULL DEFAULT 0);
CREATE TABLE IF NOT EXISTS tickets (
    org text, id bigint, subject text NOT NULL, article_id bigint NOT NULL REFERENCES articles, is_open boolean NOT NULL,
    PRIMARY KEY (org, id)
);
CREATE TABLE IF NOT EXISTS comments (number bigserial PRIMARY KEY, org text NOT NULL, ticket_id bigint NOT NULL, text text NOT NULL);

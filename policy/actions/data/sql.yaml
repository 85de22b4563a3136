# The names that may stand before a bracket in SQL, in lower case. `*` is any text.

# These change nothing. A SELECT that calls any other function also counts as the operation `other`.
pure:
  keywords: select distinct from where and or not in exists any all some on using join lateral apply as with values
    over filter group within by having union intersect except minus case when then else between like ilike rlike regexp
    glob is to limit offset top first next rollup cube sets grouping partition window pivot unpivot for row array index
    key option explain analyze analyse verbose materialized recursive interval tablesample sample
    repeatable table against match qualify exclude keep prior path root columns struct map zone div mod xor escape of
    describe desc rows range
  types: cast try_cast safe_cast convert try_convert parse try_parse char character nchar varchar nvarchar varchar2
    varying binary varbinary bit decimal numeric number float double int integer text time timestamp timestamptz
    datetime datetime2 typeof pg_typeof to_char to_date to_number to_timestamp to_json to_jsonb to_hex to_regclass
    to_regtype to_days to_base64 from_base64
  aggregates: count count_big count_if countif sum total avg min max median mode stddev stddev_pop stddev_samp stdev stdevp
    variance var var_pop var_samp corr covar_pop covar_samp regr_* bool_and bool_or every bit_and bit_or bit_xor
    string_agg group_concat listagg list any_value arg_max arg_min argmax argmin max_by min_by percentile_cont
    percentile_disc quantile quantile_cont quantile_disc approx_count_distinct approx_quantile approx_quantiles
    histogram uniq last row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value
    ratio_to_report
  conditions: coalesce nullif ifnull isnull nvl nvl2 if iif iff decode greatest least choose isnumeric isdate num_nulls
    num_nonnulls
  numbers: abs sign ceil ceiling floor round trunc truncate power pow sqrt cbrt square exp ln log log2 log10 pi sin cos tan
    cot asin acos atan atan2 degrees radians rand random width_bucket gcd lcm safe_divide conv isfinite
  text: lower upper lcase ucase initcap length len char_length character_length octet_length bit_length datalength
    substr substring substring_index mid left right trim ltrim rtrim btrim lpad rpad concat concat_ws replace translate
    overlay stuff reverse repeat replicate space position strpos instr locate charindex patindex split split_part
    string_split string_to_array string_to_table starts_with ends_with contains format printf quote quote_ident
    quote_literal quote_nullable quotename ascii chr unicode hex unhex encode md5 sha1 sha2 sha256 sha512 crc32 hash
    hashbytes checksum soundex levenshtein similarity unaccent field find_in_set str convert_from convert_to regexp_*
    to_tsvector to_tsquery plainto_tsquery phraseto_tsquery websearch_to_tsquery ts_rank ts_rank_cd ts_headline setweight
    bm25 snippet highlight uuid newid gen_random_uuid sys_guid inet_aton inet_ntoa host
  times: now current_date current_time current_timestamp localtimestamp clock_timestamp statement_timestamp curdate
    curtime today getdate getutcdate sysdate sysdatetime sysutcdatetime utc_timestamp date date_trunc date_part date_bin
    date_add date_sub date_diff date_format dateadd datediff datepart datename datetrunc datefromparts adddate subdate
    timediff timestampdiff timestampadd timestamp_trunc timestamp_diff timestamp_add timestamp_sub time_bucket
    time_to_sec sec_to_time extract age year quarter month week day hour minute second dayname monthname dayofweek
    dayofmonth dayofyear weekday yearweek last_day eomonth add_months months_between make_date make_time make_timestamp
    make_interval justify_interval strftime strptime str_to_date julianday unixepoch unix_timestamp from_unixtime epoch
    epoch_ms timezone convert_tz format_date
  collections: json jsonb json_* jsonb_* row_to_json openjson isjson array_* cardinality unnest generate_series
    generate_subscripts list_value list_contains list_extract list_filter list_transform list_sort list_distinct
    list_aggregate struct_pack struct_extract flatten xpath xmlagg xmlelement xmltable
  geometry: point st_area st_as* st_buffer st_centroid st_contains st_distance* st_dwithin st_geomfrom* st_intersects
    st_length st_makepoint st_point st_setsrid st_transform st_within st_x st_y
  files: read_csv read_csv_auto read_parquet read_json read_json_auto parquet_scan
  catalog: version sqlite_version database schema user current_user current_database current_schema current_schemas
    current_setting currval lastval found_rows row_count changes last_insert_rowid db_name db_id object_id object_name
    object_definition schema_name col_name type_name serverproperty sys_context pg_get_* pg_stat_get_* pg_*_size
    pg_size_pretty pg_*_is_visible has_*_privilege pg_has_role pg_backend_pid pg_blocking_pids pg_is_in_recovery
    pg_postmaster_start_time pg_encoding_to_char format_type obj_description col_description shobj_description
    pragma_table_* pragma_index_* pragma_foreign_key_list duckdb_tables duckdb_columns duckdb_views

# These do more than the INSERT, UPDATE or DELETE that calls them, which then also counts as `other`.
acting:
  postgresql: setval set_config lo_* dblink* pg_terminate_backend pg_cancel_backend pg_reload_conf pg_promote pg_switch_wal
    pg_drop_* pg_create_* pg_stat_reset* pg_file_* pg_notify pg_advisory_* query_to_xml*
  others: load_extension writefile sys_exec sys_eval get_lock openquery openrowset utl_* dbms_pipe.* dbms_scheduler.*

from urllib.parse import quote


def request_file(api, method, path, content=None, user="ann"):
    return api.request(method, f"/v1/files/{quote(path)}", params={"user": user}, content=content)


def upload_files(api, files, user="ann"):
    for path, content in files.items():
        request_file(api, "PUT", path, content, user).raise_for_status()

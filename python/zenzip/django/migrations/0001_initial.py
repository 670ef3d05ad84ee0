from django.db import migrations, models


def _placeholder(name: str, **options: object) -> migrations.CreateModel:
    key = models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )
    options |= {"abstract": False, "managed": False, "base_manager_name": "objects"}
    return migrations.CreateModel(name, [("id", key)], options)


class Migration(migrations.Migration):
    initial = True
    operations = (
        _placeholder("Schedule"),
        _placeholder("Run", default_permissions=("view", "change")),
    )
